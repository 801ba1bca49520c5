"""Classifies batches of photographs on Ray actors, and fails on a wrong label."""

import argparse
import sys
from collections import Counter
from functools import partial

import numpy as np
import onnxruntime_ep_berth as berth
import ray

from devkit.models import model_path
from devkit.photos import PHOTOS, imagenet_labels
from examples.ray.actors import run_batches, start_actors
from examples.ray.local import local_ray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--batches", type=int, default=12)
    arguments = parser.parse_args()
    model, labels = model_path("resnet18-imagenet-batches"), imagenet_labels()
    images = np.concatenate([photo.frame() for photo in PHOTOS])

    with local_ray(arguments.actors):
        actors = start_actors(partial(berth.session, model, threads=1), arguments.actors)
        batches = [ray.put({"image": images}) for _ in range(arguments.batches)]
        found = Counter(
            (photo, labels[best])
            for (logits,) in run_batches(actors, batches)
            for photo, best in zip(PHOTOS, logits.argmax(axis=1), strict=True)
        )

    for (photo, label), count in found.items():
        print(f"{photo.file:<14}{label:<14}{count} times")
        if label not in photo.labels:
            sys.exit(f"Wrong label for {photo.file}: {label}")


if __name__ == "__main__":
    main()
