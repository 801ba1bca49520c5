"""One case on cuda:0, beside PyTorch. Arguments: the case's name and its engines.

Each figure is the host's time for one call and its result, on tensors that are on the GPU.
Prints one line of JSON for each engine: the median and the spread, in microseconds, and the
seconds that it took to get ready.
"""

import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import onnxruntime as ort

from bench.cases import GPU_LARGE, GPU_LENGTHS, SUITE, Case
from devkit import Array, Feed, sessions
from devkit.models import model_path

Run = Callable[[], object]


def bind(session: Any, feed: Feed, expected: Array) -> Any:
    """To copies on the GPU, and an output there that starts as NaN."""
    binding = session.io_binding()
    for name, x in feed.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0))
    output = ort.OrtValue.ortvalue_from_numpy(np.full_like(expected, np.nan), "cuda", 0)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, output)
    return binding


def berth(
    case: Case, precision: str, tuning: str = "all", queued: bool = False, shapes: int | None = 1
) -> Run:
    """Cycles through the case's first feeds. With `queued`, no run of the session synchronises."""
    model, feeds = model_path(case.name), case.feeds()[:shapes]
    session = sessions.berth_session(model, ep_options={"precision": precision, "tuning": tuning})
    reference = sessions.cpu_session(model, threads=0)
    results = [reference.run(None, feed)[0] for feed in feeds]
    bindings = [bind(session, *pair) for pair in zip(feeds, results, strict=True)]
    options, turns = ort.RunOptions(), cycle(bindings)
    options.add_run_config_entry("disable_synchronize_execution_providers", str(int(queued)))

    def run() -> None:
        binding = next(turns)
        session.run_with_iobinding(binding, options)
        if queued:
            binding.synchronize_outputs()

    # The second run builds the graph that is timed, and the third is the first that only replays.
    for _ in range(3):
        for binding, expected in zip(bindings, results, strict=True):
            binding.get_outputs()[0].update_inplace(np.full_like(expected, np.nan))
            run()
            error = sessions.relative_error(binding.copy_outputs_to_cpu()[0], expected)
            if not error <= sessions.TOLERANCE[precision]:
                raise ArithmeticError(f"{case.name} is off by {error:.1e} with {precision}")
    return run


def network_of(case: Case, dtype: Any) -> Run:
    """With batch norm folded and channels last. BERT gets fused attention, and no mask."""
    import torch
    import torchvision
    from torch.fx.experimental.optimization import fuse

    from devkit.models.export import recipes

    x = torch.from_numpy(next(iter(case.feeds()[0].values()))).to(sessions.DEVICE)
    if case.name.startswith("resnet"):
        network = torchvision.models.get_model(case.name.partition("-")[0]).eval()
    else:
        network = recipes()[case.name].network().eval()
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()):
        network = fuse(network)
    if x.is_floating_point():
        x = x.to(dtype, memory_format=torch.channels_last)
    else:
        network = network.model
        network.set_attn_implementation("sdpa")
    network = network.to(sessions.DEVICE, dtype, memory_format=torch.channels_last)
    return lambda: network(x)


def pytorch(case: Case, dtype: str, compiled: bool = False) -> Run:
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    call = network_of(case, getattr(torch, dtype))
    if sessions.DEVICE == "cpu":
        return call
    if compiled:
        call = torch.compile(call, options={"freezing": True})
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()

    def run() -> object:
        graph.replay()
        torch.cuda.synchronize()
        return call

    return run


ENGINES: dict[str, Callable[[Case], Run]] = {
    "fast": lambda case: berth(case, "fast"),
    "exact": lambda case: berth(case, "exact"),
    "fast-queued": lambda case: berth(case, "fast", queued=True),
    "fast-new-shapes": lambda case: berth(case, "fast", shapes=None),
    "fast-kernels": lambda case: berth(case, "fast", "kernels"),
    "fast-untuned": lambda case: berth(case, "fast", "off"),
    "torch-fp16": lambda case: pytorch(case, "float16"),
    "torch-fp32": lambda case: pytorch(case, "float32"),
    "torch-compile": lambda case: pytorch(case, "float16", compiled=True),
}


def median_microseconds(run: Run, seconds: float = 0.1) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def time_engines(case: Case, engines: Sequence[str]) -> None:
    runs, ready = {}, {}
    for engine in engines:
        # One engine's failure must not cost the figures of the others.
        try:
            start = time.perf_counter()
            runs[engine] = ENGINES[engine](case)
            ready[engine] = time.perf_counter() - start
        except Exception:
            traceback.print_exc()
    rounds = [{engine: median_microseconds(run) for engine, run in runs.items()} for _ in range(5)]
    for engine in runs:
        times = [medians[engine] for medians in rounds]
        figures = {"median": statistics.median(times), "spread": max(times) - min(times)}
        print(json.dumps({"engine": engine, **figures, "ready": ready[engine]}))


def main(name: str, *engines: str) -> None:
    cases = {case.name: case for case in [*SUITE, *GPU_LARGE, GPU_LENGTHS]}
    time_engines(cases[name], engines)


if __name__ == "__main__":
    main(*sys.argv[1:])
