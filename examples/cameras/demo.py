"""Runs a process for each camera on one `berth serve`, which is killed and restarted midway."""

import argparse
import multiprocessing
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, cast

from PIL import Image, ImageDraw, ImageFont

from devkit.models import model_path
from devkit.models.detr import coco_labels
from devkit.photos import imagenet_labels
from devkit.serving import serve, status
from examples.cameras.camera import CLASSIFIER, DETECTOR, Finding, watch
from examples.cameras.clips import Clip, sample_clips

TILE_HEIGHT = 240
LEAST_NAME_SCORE = 0.25
COLOURS = "#00dcff", "#ffd000", "#ff70c0", "#80ff60"


class Sighting(NamedTuple):
    clip: Clip
    tile: Image.Image
    scale: float  # from the frame to the tile
    findings: list[Finding]


def run_camera(clip: Clip, socket: Path, count: int, results: Connection) -> None:
    for frame, findings in watch(clip, socket, count):
        scale = TILE_HEIGHT / frame.height
        tile = frame.to_image(width=round(scale * frame.width), height=TILE_HEIGHT)
        results.send((clip, tile, scale, findings))


def run_cameras(clips: list[Clip], socket: Path, count: int) -> Iterator[Sighting]:
    """Results as they come, until every camera has ended."""
    context, cameras = multiprocessing.get_context("forkserver"), {}
    for clip in clips:
        ours, theirs = context.Pipe(duplex=False)
        cameras[ours] = context.Process(
            target=run_camera, args=(clip, socket, count, theirs), name=clip.path.name, daemon=True
        )
        cameras[ours].start()
        theirs.close()
    while cameras:
        for pipe in cast("list[Connection]", wait(list(cameras))):
            try:
                yield Sighting(*pipe.recv())
            except EOFError:
                (camera := cameras.pop(pipe)).join()
                if camera.exitcode != 0:
                    raise SystemExit(f"The camera {camera.name} has failed") from None


def draw(sighting: Sighting, labels: list[str]) -> Image.Image:
    pen, font = ImageDraw.Draw(sighting.tile), ImageFont.load_default(12)
    for i, finding in enumerate(sighting.findings):
        colour = COLOURS[i % len(COLOURS)]
        pen.rectangle((sighting.scale * finding.corners).tolist(), outline=colour, width=2)
    for i, label in enumerate(labels):
        corner = 4, TILE_HEIGHT - 16 * (len(labels) - i)
        pen.rectangle((0, corner[1], font.getlength(label) + 8, corner[1] + 16), "black")
        pen.text(corner, label, COLOURS[i % len(COLOURS)], font)
    return sighting.tile


def report(clips: list[Clip], sightings: list[Sighting], output: Path) -> None:
    """Prints what each camera saw, and draws the frame that the models were surest of."""
    kinds, names = coco_labels(), imagenet_labels()

    def labels(sighting: Sighting) -> list[str]:
        return [
            kinds[each.kinds.argmax()]
            + f": {names[each.names.argmax()]}" * bool(each.names.max() >= LEAST_NAME_SCORE)
            for each in sighting.findings
        ]

    def certainty(sighting: Sighting) -> float:
        return max((each.kinds.max() * each.names.max() for each in sighting.findings), default=0)

    tiles = []
    for clip in clips:
        seen = [sighting for sighting in sightings if sighting.clip == clip]
        counts = Counter(label for sighting in seen for label in labels(sighting))
        listed = ", ".join(f"{label} ({count})" for label, count in counts.most_common(4))
        print(f"{clip.path.name}, {len(seen)} frames: {listed}")
        best = max(seen, key=certainty)
        tiles.append(draw(best, labels(best)))
    sheet, left = Image.new("RGB", (sum(tile.width for tile in tiles), TILE_HEIGHT)), 0
    for tile in tiles:
        sheet.paste(tile, (left, 0))
        left += tile.width
    sheet.save(output)
    print(f"Saved {output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a picture, such as cameras.jpg")
    parser.add_argument("clips", type=Path, nargs="*", help="default: three samples")
    parser.add_argument("--frames", type=int, default=10, help="to look at in each; default: 10")
    arguments = parser.parse_args()
    if arguments.frames < 1:
        parser.error("--frames must be at least 1")

    detector, classifier = model_path(DETECTOR), model_path(CLASSIFIER)
    with TemporaryDirectory() as folder:
        socket = Path(folder, "models.sock")
        clips = [Clip(path) for path in arguments.clips] or sample_clips(Path(folder))
        coming = run_cameras(clips, socket, arguments.frames)
        with serve(detector, socket, classifier) as server:
            sightings = list(islice(coming, len(clips) * arguments.frames // 2))
            server.kill()
            server.wait()
        print(f"Killed the server after {len(sightings)} frames")
        with serve(detector, socket, classifier):
            sightings += coming
            for model in status(socket)["models"]:
                print(f"The next server answered {model['requests']} requests for {model['name']}")
    report(clips, sightings, arguments.output)


if __name__ == "__main__":
    main()
