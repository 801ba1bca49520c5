"""What ran each layer on a GPU, from the log that `berth explain` reads too.

As a program, it prints that for the models of the suite that its arguments name.
"""

import os
import re
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from unittest import mock

from tabulate import tabulate

from bench.cases import SUITE
from devkit import Feed
from devkit.models import model_path
from devkit.sessions import Model, berth_session

LINE = re.compile(r"layer '(.*?)': (.*?)(?: \((.*)\))?, ([\d.]+) us, from")


@dataclass(frozen=True)
class Layer:
    name: str
    kernel: str
    # Each side's time, where the layer was measured while planning.
    notes: str
    microseconds: float


def layers_of(model: Model, *feeds: Feed, **options: str) -> list[Layer]:
    """Of one run for each feed, in a session of its own: one that logs never replays a graph."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with mock.patch.dict(os.environ, BERTH_ORT_LOG_LEVEL="0"):
                session = berth_session(model, ep_options=options)
            for feed in feeds:
                session.run(None, feed)
            del session
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        lines = LINE.findall(log.read())
    return [Layer(name, kernel, notes, float(time)) for name, kernel, notes, time in lines]


def table_of(layers: list[Layer]) -> str:
    """Layers that ran alike share a row, and the rows that cost most come first."""
    alike = defaultdict(list)
    for layer in layers:
        alike[layer.kernel, layer.notes].append(layer)
    rows = [
        (len(each), statistics.median(x.microseconds for x in each), kernel, notes, each[0].name)
        for (kernel, notes), each in alike.items()
    ]
    rows.sort(key=lambda row: -row[0] * row[1])
    return tabulate(rows, ["count", "µs alone", "ran as", "µs in a replay", "first"], "pipe")


def summary_of(layers: list[Layer]) -> str:
    counts: Counter[str] = Counter()
    times: defaultdict[str, float] = defaultdict(float)
    for layer in layers:
        counts[layer.kernel.split()[0]] += 1
        times[layer.kernel.split()[0]] += layer.microseconds
    parts = [f"{count} {kind} {times[kind]:.0f} µs" for kind, count in counts.most_common()]
    failures = {part for x in layers for part in x.notes.split("; ") if "failed" in part}
    return ", ".join([*parts, *sorted(failures)])


def main(*names: str) -> None:
    summaries = []
    for case in (case for case in SUITE if case.name in names):
        for precision in "fast", "exact":
            both = layers_of(model_path(case.name), *case.feeds()[:1] * 2, precision=precision)
            warm = both[len(both) // 2 :]
            print(f"{case.name}, {precision}\n\n{table_of(warm)}\n", flush=True)
            summaries.append(f"{case.name}, {precision}: {summary_of(warm)}")
    print("\n".join(summaries))


if __name__ == "__main__":
    main(*sys.argv[1:])
