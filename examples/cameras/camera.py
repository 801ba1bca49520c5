"""One camera: a detector on its frames, and a classifier on what that finds. Both are served."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import onnxruntime_ep_berth as berth

from devkit import Array
from examples.cameras.clips import Clip

DETECTOR, CLASSIFIER = "detr-coco", "resnet18-imagenet-batches"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEAST_SCORE, MOST_OBJECTS, PATIENCE = 0.85, 8, 120


class Finding(NamedTuple):
    corners: Array  # in the frame's pixels
    kinds: Array  # the detector's score for each of COCO's classes
    names: Array  # the classifier's, for ImageNet's


def detect(detector: berth.Client, frame: av.VideoFrame) -> tuple[Array, Array]:
    """The corners and the scores of each object."""
    # From the decoder's own planes straight into the memory that the server reads.
    placement = berth.to_tensor(
        frame, detector.tensor("image"), fit="letterbox", pad=MEAN, mean=MEAN, std=STD
    )
    detector.submit()
    outputs = detector.collect(PATIENCE)
    scores = outputs["scores"].numpy()[0, :, :-1]
    best = np.argsort(-scores.max(1))[:MOST_OBJECTS]
    best = best[scores[best].max(1) >= LEAST_SCORE]
    return placement.to_frame(outputs["corners"].numpy()[0, best]), scores[best]


def classify(classifier: berth.Client, frame: av.VideoFrame, corners: Array) -> Array:
    """For each box, the score of each class. The square around a box may leave the frame."""
    sides = (corners[:, 2:] - corners[:, :2]).max(1, keepdims=True)
    squares = np.hstack([(corners[:, :2] + corners[:, 2:] - sides) / 2, sides, sides])
    batch = classifier.tensor("image", (len(squares), 3, 224, 224))
    berth.to_tensor(frame, batch, crop=squares, filter="antialiased", pad=MEAN, mean=MEAN, std=STD)
    classifier.submit()
    logits = classifier.collect(PATIENCE)["logits"].numpy()
    powers: Array = np.exp(logits - logits.max(1, keepdims=True))
    powers /= powers.sum(1, keepdims=True)
    return powers


def watch(clip: Clip, socket: Path, count: int) -> Iterator[tuple[av.VideoFrame, list[Finding]]]:
    """With `reconnect`, a request outlasts the server and goes to the next."""
    with (
        berth.connect(socket, model=DETECTOR, wait=PATIENCE, reconnect=True) as detector,
        berth.connect(socket, model=CLASSIFIER, wait=PATIENCE, reconnect=True) as classifier,
    ):
        for frame in clip.frames(count):
            corners, kinds = detect(detector, frame)
            names: Array = classify(classifier, frame, corners) if len(corners) else np.empty(0)
            yield frame, list(map(Finding, corners, kinds, names))
