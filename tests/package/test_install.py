"""berth.install() and the launcher."""

import json
import os
import subprocess
import sys

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_berth as berth
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession

import small_models
from devkit import ROOT
from devkit.builder import GraphBuilder
from devkit.models import PUBLISHED

ONES = {"x": np.ones((1, 256), np.float32)}
CPU, BERTH = "CPUExecutionProvider", berth.get_ep_name()
PACKAGES = ROOT / ".deps/packages"


@pytest.fixture(autouse=True)
def uninstall():
    stock = InferenceSession.__init__
    yield
    InferenceSession.__init__ = stock
    if "set_providers" in vars(InferenceSession):
        del InferenceSession.set_providers


@pytest.mark.filterwarnings("error")
def test_sessions_that_leave_the_choice_get_berth(capfd):
    class Subclass(InferenceSession):
        pass

    berth.install()
    model, options = small_models.doubling(), ort.SessionOptions()
    options.intra_op_num_threads = 2
    for session in [
        InferenceSession(model),
        Subclass(model, options, [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]),
        ort.InferenceSession(path_or_bytes=model, sess_options=options, providers=[CPU]),
        ort.InferenceSession(model, options, ort.get_available_providers(), enable_fallback=1),
    ]:
        session.set_providers([CPU])
        assert session.get_providers() == [BERTH, CPU]
        np.testing.assert_array_equal(session.run(None, ONES)[0], 2)
    assert session.get_session_options().intra_op_num_threads == 2
    assert not options.has_providers()
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore:Specified provider 'CUDA")
def test_a_session_that_has_made_its_choice_is_left_alone(tmp_path):
    berth.install()
    model, cuda = small_models.doubling(), ["CUDAExecutionProvider", CPU]
    assert BERTH not in InferenceSession(model, providers=cuda).get_providers()
    session = InferenceSession(model)
    session.set_providers(cuda)
    assert BERTH not in session.get_providers()
    assert berth.session(model, "cpu-stream").get_providers() == [berth.get_ep_names()[1], CPU]
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    assert InferenceSession(model, options).get_providers() == [CPU]
    assert (tmp_path / "saved.onnx").exists()


def test_the_latest_call_holds_and_a_wrong_one_changes_nothing():
    berth.install()
    berth.install("cpu-stream", threads=1)
    with pytest.raises(Exception, match="exact, fast"):
        berth.install(precision="quick")
    with pytest.raises(ValueError, match="no device 'gpu'"):
        berth.install("gpu")
    assert InferenceSession(small_models.doubling()).get_providers()[0] == berth.get_ep_names()[1]


def test_a_model_that_berth_refuses_still_runs_and_a_broken_one_fails_as_ever():
    with pytest.raises(Exception, match="INVALID_PROTOBUF") as stock:
        InferenceSession(b"no model")
    berth.install("cpu-stream")
    with pytest.raises(stock.type, match="INVALID_PROTOBUF"):
        InferenceSession(b"no model")
    graph = GraphBuilder()
    graph.output(graph.op("Det", graph.input("x", [2, 2])))
    with pytest.warns(RuntimeWarning, match="without Berth: .* can run no node"):
        session = InferenceSession(graph.serialize())
    assert session.run(None, {"x": np.eye(2, dtype=np.float32)}) == [1]


def python(*arguments, launched=True, status=0, **options):
    launcher = ["-m", "onnxruntime_ep_berth.launch"] * launched
    command = [sys.executable, *launcher, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize("as_module", [False, True])
def test_the_launcher_gives_a_program_its_arguments_folder_and_exit_status(tmp_path, as_module):
    (tmp_path / "neighbour.py").write_text(f"MODEL = {small_models.doubling()!r}")
    (tmp_path / "program.py").write_text(
        "import json, sys, onnxruntime, neighbour\n"
        "session = onnxruntime.InferenceSession(neighbour.MODEL)\n"
        "print(json.dumps([__name__, sys.argv, session.get_providers()[0]]))\n"
        "sys.exit(3)\n"
    )
    script, arguments = str(tmp_path / "program.py"), ["-d", "a b", "--", "--help"]
    program, folder = (["-m", "program"], tmp_path) if as_module else ([script], "/")
    result = python("-d", "cpu-stream", *program, *arguments, status=3, cwd=folder)
    assert json.loads(result.stdout) == ["__main__", [script, *arguments], berth.get_ep_names()[1]]


def test_a_launched_script_knows_its_whole_path(tmp_path):
    (script := tmp_path / "program.py").write_text("print(__file__)")
    assert python(script.name, cwd=tmp_path).stdout == f"{script.resolve()}\n"


def test_the_launcher_names_a_wrong_option():
    assert "user, process, session" in python("-O", "weight_sharing=all", __file__, status=2).stderr


# Each prints its result, and the providers of the package's own session.
PRELUDE = """
import gc, json, onnxruntime as ort
def report(result):
    (session,) = [each for each in gc.get_objects() if type(each) is ort.InferenceSession]
    print(json.dumps([result, session.get_providers()]))
"""
PROGRAMS = {
    "magika": """
from magika import Magika
magika = Magika()
results = magika.identify_paths(["README.md", "pyproject.toml", "cli/main.c"])
report({str(result.output.label): result.score for result in results})
""",
    "piper": """
import sys
from piper import PiperVoice, SynthesisConfig
voice = PiperVoice.load(*sys.argv[1:])
(speech,) = voice.synthesize("Hi.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
report(dict(enumerate(speech.audio_float_array[::50].tolist())))
""",
}


@pytest.mark.skipif(not PACKAGES.is_dir(), reason="`make test-package` installs them")
@pytest.mark.parametrize("package", PROGRAMS)
def test_a_published_package_gives_the_same_answers_on_berth(tmp_path, package):
    (script := tmp_path / "program.py").write_text(PRELUDE + PROGRAMS[package])
    environment = os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{PACKAGES}"}
    program = [script]
    if package == "piper":
        repository, file = PUBLISHED["piper-ljspeech"]
        program += [hf_hub_download(repository, file + suffix) for suffix in ("", ".json")]
    stock = python(*program, launched=False, cwd=ROOT, env=environment)
    ours = python("-O", f"cache_dir={tmp_path}", *program, cwd=ROOT, env=environment)
    (expected, _), (found, providers) = json.loads(stock.stdout), json.loads(ours.stdout)
    assert found == pytest.approx(expected, abs=1e-3)
    assert providers == [BERTH, CPU]
    assert list(tmp_path.glob("*.berth-weights")), "Berth has run none of its layers"
