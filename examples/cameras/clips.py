"""Three clips that stand in for cameras."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image

# From Debian's python3-imageio. Copyright 2015 imageio contributors, BSD-2-Clause.
IMAGEIO = Path("/usr/lib/python3/dist-packages/imageio/resources/images")


class Clip(NamedTuple):
    path: Path
    first: int = 0

    def frames(self, count: int) -> Iterator[av.VideoFrame]:
        """Up to `count`, spread over the clip from its first frame on."""
        with av.open(self.path) as video:
            step = max((video.streams.video[0].frames - self.first) // count, 1)
            yield from islice(video.decode(video=0), self.first, self.first + step * count, step)


def _film_coffee(path: Path) -> Path:
    """Pans over scikit-image's photograph, by Rachel Michetti, CC0."""
    with (files("skimage") / "data" / "coffee.png").open("rb") as file:
        photo = Image.open(file).convert("RGB")
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", rate=20, width=560, height=384, bit_rate=2_000_000)
        for step in range(40):
            view = photo.crop((step, 8, step + 560, 392))
            video.mux(stream.encode(av.VideoFrame.from_image(view)))
        video.mux(stream.encode())
    return path


def sample_clips(folder: Path) -> list[Clip]:
    # Until its last two seconds, the cockatoo has its beak on the lens.
    cockatoo = Clip(IMAGEIO / "cockatoo.mp4", first=240)
    return [cockatoo, Clip(IMAGEIO / "realshort.mp4"), Clip(_film_coffee(folder / "coffee.mp4"))]
