"""The example's actors, on a real Ray instance."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_berth as berth
import psutil
import pytest
import ray

from devkit import ROOT
from devkit.builder import GraphBuilder, random_weight
from devkit.sessions import TOLERANCE, cpu_session, relative_error
from examples.ray.actors import run_batches, start_actors
from examples.ray.local import local_ray

ACTORS, WIDTH, LAYERS = 3, 2048, 4
WEIGHT_BYTES = LAYERS * WIDTH * WIDTH * 4
PATIENCE = 120

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def model(tmp_path):
    """Unseeded, so that no other process on the machine holds these weights."""
    rng, graph = np.random.default_rng(), GraphBuilder()
    x = graph.input("x", ["rows", WIDTH])
    for _ in range(LAYERS):
        x = graph.op("Tanh", graph.op("MatMul", x, random_weight(rng, WIDTH, WIDTH)))
    graph.output(x)
    (tmp_path / "model.onnx").write_bytes(graph.serialize())
    return tmp_path / "model.onnx"


def make_batches(count):
    rng = np.random.default_rng(0)
    return [{"x": rng.standard_normal((16 + i, WIDTH), np.float32)} for i in range(count)]


def assert_like_stock(answers, model, batches):
    stock = cpu_session(model)
    for (ours,), batch in zip(answers, batches, strict=True):
        assert relative_error(ours, stock.run(None, batch)[0]) <= TOLERANCE["exact"]


def inside(actor, function, *arguments):
    return ray.get(actor.__ray_call__.remote(function, *arguments), timeout=PATIENCE)


def pid_of(actor):
    return inside(actor, lambda _: os.getpid())


def mappings(pid):
    """The addresses, the inode and the file of each."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, _, _, _, inode, *name = line.split()
        yield range(*(int(end, 16) for end in span.split("-"))), int(inode), " ".join(name)


def segments_in(pid):
    return {inode: len(span) for span, inode, name in mappings(pid) if name.startswith("/SYSV")}


def segments():
    """All of the machine's, each with the process that made it."""
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return {int(row[1]): int(row[4]) for row in rows}


def logged_run(actor, batch, log):
    """Where the batch lies in the actor, and what Berth logs of its layers."""
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.__stderr__.fileno())
    actor.run(batch)
    return batch["x"].ctypes.data, Path(log).read_text()


def verbose_session(model):
    options = ort.SessionOptions()
    options.log_severity_level = 0
    return berth.session(model, threads=1, session_options=options)


def test_actors_read_the_object_store_and_hold_one_copy_of_the_weights(model, tmp_path):
    batches = make_batches(9)
    with local_ray(ACTORS):
        actors = start_actors(partial(verbose_session, model), ACTORS)
        stored = [ray.put(batch) for batch in batches]
        assert_like_stock(run_batches(actors, stored), model, batches)

        pids = [pid_of(actor) for actor in actors]
        for actor, pid in zip(actors, pids, strict=True):
            address, log = inside(actor, logged_run, stored[0], tmp_path / f"{pid}.log")
            assert "plasma" in next(name for span, _, name in mappings(pid) if address in span)
            first_read = re.search(r"layer '.*, from (0x\w+) to \w+(, copies)?", log)
            assert (int(first_read[1], 16), first_read[2]) == (address, None)

        first, *others = map(segments_in, pids)
        assert others == [first] * (ACTORS - 1)
        assert WEIGHT_BYTES <= sum(first.values()) < 1.1 * WEIGHT_BYTES
        # Had each kept a private copy too, it would be this much larger than an idle worker.
        idle = ray.remote(num_cpus=0)(lambda: psutil.Process().memory_full_info().uss).remote()
        private = max(psutil.Process(pid).memory_full_info().uss for pid in pids)
        assert private - ray.get(idle) < WEIGHT_BYTES

        listening = [
            connection.laddr.ip
            for child in psutil.Process().children(recursive=True)
            for connection in child.net_connections()
        ]
        assert set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


class Doomed:
    """A session whose process is killed amid a batch of 20 rows, the first time that one comes."""

    def __init__(self, model, deaths):
        self.session, self.deaths = berth.session(model, threads=1), deaths

    def run(self, names, batch):
        if len(batch["x"]) == 20 and not self.deaths.exists():
            self.deaths.write_text(str(os.getpid()))
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGKILL)).start()
            while True:
                self.session.run(names, batch)
        return self.session.run(names, batch)


def wait_for(find):
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return found


def first_to_pack_weights():
    for maker in set(segments().values()):
        if psutil.pid_exists(maker) and psutil.Process() in psutil.Process(maker).parents():
            return maker
    return None


def test_killed_actors_lose_no_batch_and_leave_nothing_behind(model, tmp_path, monkeypatch):
    batches, deaths, scratch = make_batches(24), tmp_path / "deaths", tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.chdir(scratch)
    monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}:{ROOT}")
    shared_files = set(Path("/dev/shm").iterdir())
    with local_ray(ACTORS):
        home = Path.home()
        actors = start_actors(partial(Doomed, model, deaths), ACTORS)
        # One while it loads the model, one in a run, and all of them with batches waiting.
        killed = [wait_for(first_to_pack_weights)]
        os.kill(killed[0], signal.SIGKILL)
        stored = [ray.put(batch) for batch in batches]
        answers = list(run_batches(actors, stored[:12]))
        killed += [int(deaths.read_text()), *map(pid_of, actors)]
        for pid in killed[2:]:
            os.kill(pid, signal.SIGSTOP)
        waiting = run_batches(actors, stored[12:])
        for pid in killed[2:]:
            os.kill(pid, signal.SIGKILL)
        answers += waiting
        assert_like_stock(answers, model, batches)

        pids = [pid_of(actor) for actor in actors]
        assert len({*killed, *pids}) == 2 + 2 * ACTORS
        ours = {name for name, maker in segments().items() if maker in killed + pids}
        assert [segments_in(pid).keys() for pid in pids] == [ours] * ACTORS
        assert {path.name for path in home.iterdir()} <= {
            "ray",
            ".ray",
            "ray_bootstrap_config.yaml",
        }
        processes = psutil.Process().children(recursive=True)

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(has_ended, processes)))
    wait_for(lambda: not ours & segments().keys())
    assert set(Path("/dev/shm").iterdir()) <= shared_files
    assert not home.exists()
    assert not list(scratch.iterdir())


def test_the_example_labels_its_photographs():
    command = [sys.executable, "-m", "examples.ray.classify", "--batches=4"]
    shown = subprocess.check_output(command, cwd=ROOT, text=True, timeout=PATIENCE)
    assert re.search(r"coffee.png +espresso +4 times", shown)
