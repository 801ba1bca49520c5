"""The suite at batch 1 on cuda:0, beside PyTorch. Arguments: a model's name and its engines.

Each figure is the host's time for one synchronous call, on tensors that are on the GPU.
Prints one line of JSON for each engine: the median and the spread, in microseconds, and the
seconds that it took to get ready.
"""

import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch.fx.experimental.optimization import fuse

from bench.cases import SUITE, Case
from devkit import sessions
from devkit.models import model_path
from devkit.models.export import recipes

Run = Callable[[], object]


def bind_tensors(session: Any, inputs: dict[str, Any], output: Any) -> Any:
    """The tensors must outlive the binding."""
    binding = session.io_binding()
    named = [(binding.bind_input, name, x) for name, x in inputs.items()]
    for bind, name, x in [*named, (binding.bind_output, session.get_outputs()[0].name, output)]:
        dtype = x.new_empty(0, device="cpu").numpy().dtype
        bind(name, x.device.type, 0, dtype, x.shape, x.data_ptr())
    return binding


def berth(case: Case, precision: str, device: str, tuning: str = "all") -> Run:
    model, feed = model_path(case.name), case.feeds()[0]
    options = {"precision": precision, "tuning": tuning}
    session = sessions.berth_session(model, ep_options=options, device=device)
    (expected,) = sessions.cpu_session(model, threads=0).run(None, feed)
    inputs = {name: torch.from_numpy(x).to(device) for name, x in feed.items()}
    output = torch.empty(expected.shape, device=device)
    binding = bind_tensors(session, inputs, output)

    def run() -> object:
        session.run_with_iobinding(binding)
        return inputs, output  # which must live as long as this function

    # The second run builds the graph that is timed, and the third is the first that only replays.
    for _ in range(3):
        output.fill_(torch.nan).cpu()
        run()
    error = sessions.relative_error(output.cpu().numpy(), expected)
    if not error <= sessions.TOLERANCE[precision]:
        raise ArithmeticError(f"{case.name} is off by {error:.1e} with precision {precision}")
    return run


def network_of(case: Case, dtype: Any, device: str) -> Run:
    """With batch norm folded and channels last. BERT gets fused attention, and no mask."""
    x = torch.from_numpy(next(iter(case.feeds()[0].values()))).to(device)
    if case.name.startswith("resnet"):
        network = torchvision.models.get_model(case.name).eval()
    else:
        network = recipes()[case.name].network().eval()
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()):
        network = fuse(network)
    if x.is_floating_point():
        x = x.to(dtype, memory_format=torch.channels_last)
    else:
        network = network.model
        network.set_attn_implementation("sdpa")
    network = network.to(device, dtype, memory_format=torch.channels_last)
    return lambda: network(x)


def pytorch(case: Case, dtype: Any, compiled: bool, device: str) -> Run:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    call = network_of(case, dtype, device)
    if device == "cpu":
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


ENGINES: dict[str, Callable[[Case, str], Run]] = {
    "fast": lambda case, device: berth(case, "fast", device),
    "exact": lambda case, device: berth(case, "exact", device),
    "fast-kernels": lambda case, device: berth(case, "fast", device, "kernels"),
    "fast-untuned": lambda case, device: berth(case, "fast", device, "off"),
    "exact-kernels": lambda case, device: berth(case, "exact", device, "kernels"),
    "torch-fp16": lambda case, device: pytorch(case, torch.float16, False, device),
    "torch-fp32": lambda case, device: pytorch(case, torch.float32, False, device),
    "torch-compile": lambda case, device: pytorch(case, torch.float16, True, device),
}


def median_microseconds(run: Run, seconds: float = 0.1) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main(name: str, *engines: str) -> None:
    torch.set_grad_enabled(False)
    case = next(case for case in SUITE if case.name == name)
    runs, ready = {}, {}
    for engine in engines:
        # One engine's failure must not cost the figures of the others.
        try:
            start = time.perf_counter()
            runs[engine] = ENGINES[engine](case, sessions.DEVICE)
            ready[engine] = time.perf_counter() - start
        except Exception:
            traceback.print_exc()
    rounds = [{engine: median_microseconds(run) for engine, run in runs.items()} for _ in range(5)]
    for engine in runs:
        times = [medians[engine] for medians in rounds]
        figures = {"median": statistics.median(times), "spread": max(times) - min(times)}
        print(json.dumps({"engine": engine, **figures, "ready": ready[engine]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
