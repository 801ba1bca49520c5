"""The memory that Ray actors take, on Berth and on ORT's CPU provider."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import onnxruntime_ep_berth as berth
import psutil
import ray

from bench.cases import Case
from bench.memory import MIB
from bench.report import Report, Settings
from devkit import Array, Feed
from devkit.sessions import TOLERANCE, cpu_session, relative_error
from examples.ray.actors import run_batches, start_actors
from examples.ray.local import local_ray

ACTORS, BATCHES = 4, 16


def _in_each(actors: list[Any], function: Callable[[object], int]) -> list[int]:
    return list(ray.get([actor.__ray_call__.remote(function) for actor in actors]))


def _proportional_mib(processes: list[psutil.Process]) -> float:
    return float(sum(process.memory_full_info().pss for process in processes) / MIB)


def _footprint(
    open_session: Callable[[], Any], feed: Feed
) -> tuple[dict[str, float], list[list[Array]]]:
    with local_ray(ACTORS):
        actors = start_actors(open_session, ACTORS)
        workers = [psutil.Process(pid) for pid in _in_each(actors, lambda _: os.getpid())]
        answers = list(run_batches(actors, [ray.put(feed) for _ in range(BATCHES)]))
        sizes = {
            "the actors": _proportional_mib(workers),
            "with Ray's own processes": _proportional_mib(psutil.Process().children(True)),
        }
        _in_each(actors, lambda _: ctypes.CDLL(None).malloc_trim(0))
        sizes["the actors, after malloc_trim(0)"] = _proportional_mib(workers)
        # Copies, since these may be views of the object store.
        return sizes, [[output.copy() for output in answer] for answer in answers]


def run(cases: list[Case], settings: Settings, report: Report) -> None:
    for case in cases:
        job = settings.job(case, 1)
        on_berth = partial(berth.session, job.model, "cpu", threads=1, **job.ep_options)
        ours, answers = _footprint(on_berth, job.feeds[0])
        theirs, references = _footprint(partial(cpu_session, job.model), job.feeds[0])
        pairs = (pair for answer in answers for pair in zip(answer, references[0], strict=True))
        error = max(relative_error(*pair) for pair in pairs)
        if error > TOLERANCE[job.ep_options.get("precision", "exact")]:
            report.failures.append(f"{case.name} on Ray: berth differs from ORT by {error:.1e}")
        rows = [
            {"processes": name, "berth": f"{ours[name]:.0f}", "ort": f"{theirs[name]:.0f}"}
            | {"berth vs ort": f"{theirs[name] / ours[name]:.2f}x"}
            for name in ours
        ]
        report.table(f"Total PSS in MiB of {ACTORS} Ray actors on {case.name}", rows)
