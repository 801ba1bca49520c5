"""`make gpu-check`: all that needs a real GPU, with no network, in under ten minutes.

Arguments: the folder with the built files, and optionally the steps to take. A step that fails or
hangs does not stop the others. Logs go to build/gpu-check.
"""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnxruntime as ort
from tabulate import tabulate

from bench.cases import SUITE
from devkit import ROOT, sessions
from devkit.variants import blurred_negative

DEVICE = "cuda:0"
LOGS = ROOT / "build/gpu-check"
BUDGET_SECONDS = 560
NAMES = [case.name for case in SUITE]
PEERS = {"fast": ("torch-fp16", 1.5), "exact": ("torch-fp32", 1.0)}
# What is lost without the libraries, and with no measuring at all.
VARIANTS = ["fast-kernels", "fast-untuned", "exact-kernels"]
TESTS = ["gpu", "gpu_halves", "random_graphs", "special_values", "empty_tensors", "onnx_node_cases"]
LEAST_VULKAN_GAIN = 5
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]

Command = Sequence[str | Path | int]


def execute(command: Command, seconds: float, **environment: str) -> tuple[bool, str]:
    """Whether it succeeded in time, and all that it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=ROOT,
            env=os.environ | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            ending = f"exit status {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            ending = f"stopped after {seconds:.0f} s"
        output.seek(0)
        return process.returncode == 0, output.read() + (ending if process.returncode else "")


def ort_library() -> Path:
    return next((Path(ort.__file__).parent / "capi").glob("libonnxruntime.so.*"))


def frames_per_second(
    build: Path, plugin: Path, device: str, way: str, size: tuple[int, int], frames: int
) -> tuple[float, str]:
    """From examples/vulkan_gpu, with its output. 0 if it failed."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as model:
        Path(model.name).write_bytes(blurred_negative(*size))
        program = build / "bin/vulkan_gpu_example"
        passed, output = execute(
            [program, ort_library(), plugin, model.name, device, way, *size, frames], 20
        )
    return float(output.splitlines()[-1].split()[0]) if passed else 0, output


class Check:
    def __init__(self, build: Path) -> None:
        self.build, self.deadline = build, time.monotonic() + BUDGET_SECONDS
        self.verdicts: list[tuple[str, bool]] = []

    def note(self, name: str, passed: bool, output: str) -> None:
        (LOGS / f"{name}.log").write_text(output)
        self.verdicts.append((name, passed))
        ending = output.strip().splitlines()[-1 if passed else -12 :]
        print(f"{'ok  ' if passed else 'FAIL'} {name}: " + "\n     ".join(ending), flush=True)

    def run(self, name: str, command: Command, seconds: float, **environment: str) -> str:
        seconds = max(0, min(seconds, self.deadline - time.monotonic()))
        passed, output = execute(command, seconds, **environment)
        self.note(name, passed, output)
        return output

    def run_each(
        self,
        label: str,
        names: Iterable[str],
        command: Callable[[str], Command],
        seconds: float,
        **environment: str,
    ) -> None:
        def run(name: str) -> None:
            self.run(f"{label}-{name}", command(name), seconds, **environment)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run, names))

    def probes(self) -> None:
        probe = self.build / "tests/gpu/test_gpu_probe"
        self.run_each("probe", execute([probe], 10)[1].split(), lambda name: [probe, name], 20)

    def conformance(self) -> None:
        programs = ["gpu/test_gpu_devices", "conformance/test_conformance"]
        for program in [*programs, "conformance/test_conformance_ort"]:
            self.run(Path(program).name, [self.build / "tests" / program, DEVICE], 45)

    def models(self) -> None:
        export = "import sys, devkit.models as models; print(models.model_path(sys.argv[1]))"
        self.run_each("export", NAMES, lambda name: [sys.executable, "-c", export, name], 90)
        # Each model has a process of its own, as measuring its layers takes seconds.
        parts = {name: (name, "not isa_cap and not suite_model") for name in TESTS}
        parts |= {name: ("gpu", f"suite_model and {name}") for name in NAMES}
        commands = {
            name: [*PYTEST, f"tests/python/test_{file}.py", "-k", chosen]
            for name, (file, chosen) in parts.items()
        }
        self.run_each("test", commands, lambda name: commands[name], 90)
        # Alone on the GPU, as it looks at what was measured.
        self.run("test-gpu_tuning", [*PYTEST, "-rs", "tests/python/test_gpu_tuning.py"], 30)

    def layers(self) -> None:
        output = self.run("layers", [sys.executable, "-m", "devkit.gpu_layers", *NAMES], 45)
        print("\n".join(output.splitlines()[-2 * len(NAMES) : -1]), flush=True)

    def sanitizer(self) -> None:
        program = shutil.which("compute-sanitizer")
        if not program:
            self.note("sanitizer", False, "compute-sanitizer is not on the PATH")
            return
        files = "random_graphs", "gpu", "gpu_halves"
        tests = [*PYTEST, *(f"tests/python/test_{name}.py" for name in files)]
        tests += ["-k", "fast_precision or without_fusion or cutting or rounds or halves"]
        commands: dict[str, Command] = {tool: [tool, *tests] for tool in ("memcheck", "racecheck")}
        commands["images"] = ["memcheck", self.build / "tests/gpu/test_gpu_devices"]
        # Some tests make the driver refuse.
        options = ["--error-exitcode=1", "--report-api-errors=no", "--tool"]
        self.run_each(
            "sanitizer",
            commands,
            lambda name: [program, *options, *commands[name]],
            75,
            BERTH_TUNING="off",
        )

    def vulkan(self) -> None:
        rates = {}
        for way in ("shared", "staged", "early"):
            rates[way], output = frames_per_second(
                self.build, sessions.plugin_path(), DEVICE, way, (1920, 1080), 500
            )
            self.note(f"vulkan-{way}", rates[way] > 0 and "timeline" in output, output)
        gain = rates["shared"] / rates["staged"] if rates["staged"] else 0
        summary = f"{gain:.2f}x the frames of staging; the target is {LEAST_VULKAN_GAIN}x"
        self.note("vulkan-speed", gain >= LEAST_VULKAN_GAIN, summary)

    def time_engines(self, name: str, *engines: str) -> dict[str, dict[str, float]]:
        command = [sys.executable, "-m", "bench.gpu", name, *engines]
        lines = self.run(f"time-{name}-{engines[0]}", command, 60).splitlines()
        results = [json.loads(line) for line in lines if line.startswith('{"engine"')]
        return {result["engine"]: result for result in results}

    def compare(self, ours: str, peer: str, times: dict[str, dict[str, dict[str, float]]]) -> float:
        """Prints their table, and returns the mean gain, or 0 if a figure is missing."""
        pairs = {name: (t[ours], t[peer]) for name, t in times.items() if {ours, peer} <= set(t)}
        gains = {name: theirs["median"] / mine["median"] for name, (mine, theirs) in pairs.items()}
        rows = [
            [
                name,
                *(f"{t['median']:.0f} ±{t['spread'] / 2:.0f}" for t in pair),
                f"{gains[name]:.2f}",
            ]
            for name, pair in pairs.items()
        ]
        print("\n" + tabulate(rows, ["µs", ours, peer, "gain"], "pipe") + "\n", flush=True)
        return statistics.geometric_mean(gains.values()) if len(gains) == len(NAMES) else 0

    def speed(self) -> None:
        engines = [engine for ours, (peer, _) in PEERS.items() for engine in (ours, peer)]
        times = {name: self.time_engines(name, *engines, *VARIANTS) for name in NAMES}
        columns = [*PEERS, *VARIANTS]
        rows = [
            [
                name,
                *("{median:.0f} ({ready:.1f})".format(**t[c]) if c in t else "" for c in columns),
            ]
            for name, t in times.items()
        ]
        print("\n" + tabulate(rows, ["µs (s to get ready)", *columns], "pipe"), flush=True)
        for ours, (peer, least) in PEERS.items():
            gain = self.compare(ours, peer, times)
            self.note(f"speed-{ours}", gain >= least, f"{gain:.2f}x {peer}; the target is {least}x")

    def compiled(self) -> None:
        """Compiles all at once, so that timing them one by one finds PyTorch's cache warm."""
        module = [sys.executable, "-m", "bench.gpu"]
        self.run_each("compile", NAMES, lambda name: [*module, name, "torch-compile"], 120)
        times = {name: self.time_engines(name, "torch-compile", "fast") for name in NAMES}
        gain = self.compare("fast", "torch-compile", times)
        self.note("speed-compiled", gain > 0, f"{gain:.2f}x torch.compile")


# What matters most comes first, in case time runs out.
STEPS = ["probes", "conformance", "models", "vulkan", "speed", "layers", "sanitizer", "compiled"]


def main(folder: str, *steps: str) -> str | None:
    build = Path(folder).resolve()
    os.environ["BERTH_PLUGIN"] = str(build / "lib/libonnxruntime_ep_berth.so")
    device = sessions.berth_devices().get(DEVICE)
    if not device:
        return "gpu-check: there is no CUDA device here, so nothing was checked"
    if device.ep_metadata["model"].startswith("Stand-in"):
        return "gpu-check: the CUDA driver here is the tests' stand-in, which is no GPU"
    if not set(steps) <= set(STEPS):
        return f"gpu-check: the steps are {', '.join(STEPS)}"
    print(f"{device.ep_metadata['model']}, ONNX Runtime {ort.__version__}")
    return take_steps(build, steps or STEPS)


def library_path() -> str:
    """With PyTorch's own cuBLASLt and cuDNN, so that both sides have the same."""
    folders = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"))
    return ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))


def take_steps(build: Path, steps: Sequence[str]) -> str | None:
    os.environ |= {
        "LD_LIBRARY_PATH": library_path(),
        "BERTH_DEVICE": DEVICE,
        "BERTH_WHOLE_SUITE": "1",
        "BERTH_TORCH_ON_GPU": "1",
        "BERTH_SEEDS": "21",
        "BERTH_TEST_ORT": str(ort_library()),
        "BERTH_TEST_PLUGIN": str(sessions.plugin_path()),
        "HF_HUB_OFFLINE": "1",
    }
    LOGS.mkdir(parents=True, exist_ok=True)
    check = Check(build)
    for step in steps:
        getattr(check, step)()
    failed = [name for name, passed in check.verdicts if not passed]
    return f"gpu-check: failed: {', '.join(failed)}; see {LOGS}" if failed else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
