"""An hour's frames of sixteen cameras, while the cameras are killed and stopped at random and the
model is reloaded. Fails on a wrong answer, a hang, or a server that grows. `make soak` runs it."""

import argparse
import mmap
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

from devkit.builder import GraphBuilder
from devkit.serving import serve, status, use_build

use_build()
import onnxruntime_ep_berth as berth  # noqa: E402

CAMERAS, SIDE, CHECKPOINTS = 16, 16, 10
UPSET_SECONDS, RELOAD_SECONDS, HANG_SECONDS = 0.05, 3, 60
# Above what the server held in the first third of the run.
RESIDENT_SLACK = 2 << 20

RNG = np.random.default_rng(0)
FRAMES = RNG.integers(256, size=(4096, SIDE * SIDE), dtype=np.uint8)
WEIGHT = RNG.standard_normal((SIDE * SIDE, 128), np.float32)
TENSORS = (FRAMES / 255).astype(np.float32)
ANSWERS = TENSORS @ WEIGHT


def tiny_model():
    graph = GraphBuilder()
    flat = graph.op("Flatten", graph.input("x", ["batch", 1, SIDE, SIDE]))
    graph.output(graph.op("MatMul", flat, WEIGHT), ["batch", WEIGHT.shape[1]])
    return graph.serialize()


def be_a_camera(address, counts):
    """Each has its own habits. `counts` has its right and its wrong answers."""
    slots, newest = random.choice([1, 2, 4]), random.random() < 0.2
    client = berth.connect(address, slots=slots, newest=newest, input_capacity=4096)
    way, sent, spare = random.choice(["tensor", "frame", "image"]), {}, []
    while True:
        index, memory = random.randrange(len(FRAMES)), None
        if way == "tensor":
            client.tensor("x", (1, 1, SIDE, SIDE)).numpy().flat = TENSORS[index]
        elif way == "frame":
            memoryview(client.frame("x", "r8", SIDE, SIDE))[:] = FRAMES[index]
        else:
            reuse = spare and random.random() < 0.99
            memory = spare.pop() if reuse else berth.Memory.create(SIDE * SIDE)
            memoryview(memory)[:] = FRAMES[index]
            client.image("x", memory.image("r8", SIDE, SIDE))
        number = client.submit()
        sent[number] = index, memory
        if random.random() < 0.02:
            client.cancel()
        elif random.random() < 0.5 if newest else client.pending == slots:
            (y,) = client.collect(HANG_SECONDS).values()
            error = np.abs(y.numpy() - ANSWERS[sent[client.collected][0]]).max()
            counts[int(not error < 1e-3)] += 1
        for done in [each for each in sent if not client.is_pending(each)]:
            spare = [*spare[-3:], sent.pop(done)[1]]


def start_camera(address, counts):
    if pid := os.fork():
        return pid
    try:
        be_a_camera(address, counts)
    finally:
        traceback.print_exc()
        os._exit(1)


def end_camera(pid):
    os.kill(pid, signal.SIGKILL)
    if os.waitpid(pid, 0)[1] != signal.SIGKILL:
        sys.exit("FAILED: a camera got an error")


def holdings(pid):
    process = Path(f"/proc/{pid}")
    private = (process / "status").read_text().split("RssAnon:")[1].split()[0]
    return int(private) << 10, len(list((process / "fd").iterdir()))


def upset(address, server, counts, frames):
    """Returns the server's private bytes at each checkpoint."""
    pids = [start_camera(address, each) for each in counts]
    start = reloaded = progressed = time.monotonic()
    sizes, kills, stops, before = [], 0, 0, 0
    try:
        while len(sizes) < CHECKPOINTS:
            time.sleep(UPSET_SECONDS)
            number, now = random.randrange(CAMERAS), time.monotonic()
            action = random.choice([signal.SIGKILL, signal.SIGSTOP, *[signal.SIGCONT] * 2])
            kills, stops = kills + (action == signal.SIGKILL), stops + (action == signal.SIGSTOP)
            if action == signal.SIGKILL:
                end_camera(pids.pop(number))
                pids.insert(number, start_camera(address, counts[number]))
            else:
                os.kill(pids[number], action)
            if now > reloaded + RELOAD_SECONDS:
                server.send_signal(signal.SIGHUP)
                reloaded = now
            right, wrong = counts.sum(0)
            progressed, before = now if right > before else progressed, right
            if wrong or now > progressed + HANG_SECONDS:
                sys.exit(f"FAILED: {wrong} wrong answers" if wrong else "FAILED: it hangs")
            if right >= frames * (len(sizes) + 1) / CHECKPOINTS:
                size, fds = holdings(server.pid)
                sizes.append(size)
                line = f"{now - start:4.0f} s {right:8} frames {kills:5} killed {stops:5} stopped"
                print(f"{line}; the server has {size >> 10} KiB and {fds} fds", flush=True)
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
    for pid in pids:
        end_camera(pid)
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=CAMERAS * 30 * 3600)
    frames = parser.parse_args().frames
    counts = np.frombuffer(mmap.mmap(-1, CAMERAS * 16), np.int64).reshape(CAMERAS, 2)
    with tempfile.TemporaryDirectory() as folder:
        model, address = Path(folder, "tiny.onnx"), Path(folder, "tiny.sock")
        model.write_bytes(tiny_model())
        with serve(model, address, "--batching", "always") as server:
            _, fds = holdings(server.pid)
            sizes = upset(address, server, counts, frames)
            time.sleep(1)
            _, fds_left = holdings(server.pid)
            (tally,) = status(address)["models"]
    print({key: value for key, value in tally.items() if key.endswith(("requests", "reloads"))})
    third = CHECKPOINTS // 3
    if min(sizes[-third:]) > max(sizes[:third]) + RESIDENT_SLACK:
        sys.exit("FAILED: the server's memory has grown")
    if fds_left != fds or tally["clients"] or tally["failed_requests"] or counts[:, 1].any():
        sys.exit(f"FAILED: {fds_left - fds} fds are left, or clients, or requests went wrong")


if __name__ == "__main__":
    main()
