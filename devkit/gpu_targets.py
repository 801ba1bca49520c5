"""The speeds that `make gpu-check` demands of an H100 or an H200."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from bench.cases import GPU_LARGE, GPU_LENGTHS, SUITE, Case

# For each case and each engine, what bench.gpu has printed.
Times = Mapping[str, Mapping[str, Mapping[str, float]]]


@dataclass(frozen=True)
class Target:
    """How many times as fast as its peer an engine must be, in each case and on average."""

    name: str
    engine: str
    peer: str
    cases: Sequence[Case]
    least_each: float = 0
    least_mean: float = 0

    def gains(self, times: Times) -> dict[str, float]:
        """Of the cases in which both were timed."""
        timed = {case.name: times.get(case.name, {}) for case in self.cases}
        return {
            name: each[self.peer]["median"] / each[self.engine]["median"]
            for name, each in timed.items()
            if self.engine in each and self.peer in each
        }

    def table(self, times: Times) -> str:
        def cell(figures: Mapping[str, float]) -> str:
            return f"{figures['median']:.0f} ±{figures['spread'] / 2:.0f}"

        rows = [
            [name, cell(times[name][self.engine]), cell(times[name][self.peer]), f"{gain:.2f}"]
            for name, gain in self.gains(times).items()
        ]
        return tabulate(rows, ["µs", self.engine, self.peer, "gain"], "pipe")

    def verdict(self, times: Times) -> tuple[bool, str]:
        gains = self.gains(times)
        if missing := [case.name for case in self.cases if case.name not in gains]:
            return False, f"there is no figure for {', '.join(missing)}"
        mean, worst = statistics.geometric_mean(gains.values()), min(gains, key=gains.__getitem__)
        demands = {"on average": self.least_mean, "in each case": self.least_each}
        demanded = " and ".join(f"{least:.2f}x {how}" for how, least in demands.items() if least)
        summary = f"{mean:.2f}x {self.peer}, and {gains[worst]:.2f}x on {worst}"
        met = mean >= self.least_mean and gains[worst] >= self.least_each
        return met, f"{summary}; the target is {demanded}"


TARGETS = [
    Target("compiled", "fast", "torch-compile", SUITE, least_each=1, least_mean=1.5),
    Target("large", "fast", "torch-fp16", GPU_LARGE, least_each=1, least_mean=1.4),
    Target("queued", "fast-queued", "fast", SUITE + GPU_LARGE, least_each=1 / 1.05),
    Target("new-length", "fast-new-shapes", "fast", [GPU_LENGTHS], least_each=1 / 1.5),
    # It has measured 1.90x, and times vary by a tenth between runs.
    Target("exact", "exact", "torch-fp32", SUITE, least_mean=1.7),
]


def engines_of(case: Case) -> list[str]:
    pairs = [(target.engine, target.peer) for target in TARGETS if case in target.cases]
    return list(dict.fromkeys(engine for pair in pairs for engine in pair))
