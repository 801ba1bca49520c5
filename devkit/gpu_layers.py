"""What ran each layer on a GPU, from the log that `berth explain` reads too."""

import os
import re
import tempfile
from dataclasses import dataclass
from unittest import mock

from devkit import Feed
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
        return [Layer(*texts, float(time)) for *texts, time in LINE.findall(log.read())]
