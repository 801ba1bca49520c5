"""The berth command of the build tree, on this Python's ONNX Runtime."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from devkit import BUILD

BERTH = BUILD / "bin/berth"


def use_build() -> None:
    """Makes the build tree's package and command work, in this process and in its children."""
    spec = find_spec("onnxruntime")
    assert spec
    assert spec.origin
    os.environ["BERTH_ORT"] = str(next(Path(spec.origin).parent.glob("capi/libonnxruntime.so*")))
    sys.path.insert(0, str(BUILD / "python"))
    inherited = [os.path.realpath(p) for p in os.environ.get("PYTHONPATH", "").split(":") if p]
    os.environ["PYTHONPATH"] = ":".join([str(BUILD / "python"), *inherited])


def status(socket: Path) -> Any:
    return json.loads(subprocess.check_output([BERTH, "status", "--socket", socket, "--json"]))


def await_event(server: "subprocess.Popen[str]", *events: str) -> Any:
    """Reads the server's log up to one of these."""
    assert server.stderr
    for line in server.stderr:
        if not line.startswith("{"):
            raise RuntimeError(line)
        if (entry := json.loads(line))["event"] in events:
            return entry
    raise RuntimeError("the server has ended")


@contextmanager
def serve(model: Path, socket: Path, *options: str | Path) -> Iterator["subprocess.Popen[str]"]:
    """A server that is listening. It must end well, unless the caller has ended it."""
    command = [BERTH, "serve", model, "--socket", socket, "--json", *options]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as server:
        assert server.stderr
        try:
            await_event(server, "serving")
            yield server
            if server.returncode is None:
                server.terminate()
                if server.wait(30) != 0:
                    raise RuntimeError(f"the server failed: {server.stderr.read()}")
        finally:
            server.kill()
