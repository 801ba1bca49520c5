"""A model in Ray actors. Ray places them, feeds them, restarts them and repeats lost work."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray
from numpy.typing import NDArray
from ray.util import ActorPool

# Not without end, since a batch that brings its actor down would then never finish.
RESTARTS = 4


class Model:
    def __init__(self, open_session: Callable[[], Any]) -> None:
        # With Berth, all but the first on a node find the packed weights already there.
        self.session = open_session()

    def run(self, batch: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        # The arrays are read-only views of the object store, and the kernels read them there.
        outputs: list[NDArray[Any]] = self.session.run(None, batch)
        return outputs


def start_actors(open_session: Callable[[], Any], count: int, threads: int = 1) -> list[Any]:
    """`threads` is what Ray reserves for each. Give the session the same number."""
    options = {"num_cpus": threads, "max_restarts": RESTARTS, "max_task_retries": RESTARTS}
    actor = ray.remote(**options)(Model)
    return [actor.remote(open_session) for _ in range(count)]


def run_batches(actors: list[Any], batches: Iterable[Any]) -> Iterator[list[NDArray[Any]]]:
    """From references to batches in the object store, to their outputs in the same order."""
    outputs: Iterator[list[NDArray[Any]]] = ActorPool(actors).map(
        lambda actor, batch: actor.run.remote(batch), batches
    )
    return outputs
