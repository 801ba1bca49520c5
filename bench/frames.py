"""From an NV12 frame to a normalised tensor, beside OpenCV."""

from functools import partial

import cv2
import numpy as np
import onnxruntime_ep_berth as berth

from bench import opencv
from bench.cases import Case
from bench.report import Report, Settings
from bench.timing import Timer, medians, take_turns, through_c, through_python
from devkit import Array

SIZES = [(640, 480, 224), (1920, 1080, 224), (3840, 2160, 224), (1920, 1080, 640)]
# Of 255, on average: OpenCV rounds to 8 bits twice on the way.
SAME_RESULT = 1.0


def _with_threads(threads: int, timer: Timer, count: int, pause: float) -> Array:
    cv2.setNumThreads(threads)
    return timer(count, pause)


def _row(width: int, height: int, side: int, settings: Settings, report: Report) -> dict[str, str]:
    memory = berth.Memory.create(width * height * 3 // 2)
    frame = memory.tensor((height * 3 // 2, width), "uint8").numpy()
    frame[:] = opencv.photograph(width, height)
    image = memory.image("nv12", width, height)
    tensor = berth.Memory.create(12 * side * side).tensor((1, 3, side, side))
    routes = opencv.Routes(width, height, side)
    peers = {
        "colour first": routes.colour_first,
        "resize first": routes.resize_first,
        "half the chroma": routes.half_the_chroma,
    }
    timers = {
        "C": through_c("convert", width, height, side),
        "Python": through_python(
            lambda _: image.to_tensor(
                tensor, matrix="bt601", siting="center", mean=opencv.MEAN, std=opencv.STD
            )
        ),
    }
    for name, route in peers.items():
        timer = through_python(partial(lambda call, _: call(frame), route))
        timers |= {f"{name} {n}": partial(_with_threads, n, timer) for n in settings.threads}
    times = medians(take_turns(timers, settings.rounds, 30))

    row = {"frame": f"{width}x{height} to {side}²"}
    row |= {f"Berth, {way}": f"{times[way]:.0f}" for way in ("C", "Python")}
    same = []
    for name, route in peers.items():
        levels = np.abs(route(frame) - tensor.numpy())[0].mean((1, 2)) @ opencv.STD * 255 / 3
        best = min(times[f"{name} {threads}"] for threads in settings.threads)
        row[f"OpenCV, {name}"] = f"{best:.0f} ({levels:.1f})"
        same += [best] if name != "half the chroma" else []
        if name == "resize first" and levels > SAME_RESULT:
            report.failures.append(f"{row['frame']}: differs from OpenCV by {levels:.1f} of 255")
    return row | {"speed-up": f"{min(same) / times['Python']:.2f}x"}


def run(_: list[Case], settings: Settings, report: Report) -> None:
    rows = [_row(*size, settings, report) for size in SIZES]
    report.table("NV12 to a normalised tensor, bilinear, median us", rows)
    print(
        f"\nBerth uses one thread, and OpenCV {cv2.__version__} the best of {settings.threads}. In "
        "brackets: its mean difference from Berth, of 255.\nspeed-up: Berth through Python, over "
        "the faster of OpenCV's routes that keep all the chroma."
    )
