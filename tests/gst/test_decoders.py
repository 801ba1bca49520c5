"""GStreamer's own tensor decoders after the element. `make test-gstreamer-decoders` runs these."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from devkit import BUILD
from devkit.builder import GraphBuilder

PROGRAM = BUILD / "bin/gst_decoders"
SOURCE = "videotestsrc pattern=green num-buffers=3 ! video/x-raw,format=NV12,width=64,height=64"

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="needs GStreamer 1.28")


def element(model, group, output, more=""):
    info = f"[modelinfo]\nversion=1.0\ngroup-id={group}\n[{output}]\nid={group}\n{more}"
    Path(f"{model}.modelinfo").write_text(info)
    return f"berthinfer model={model}"


def classifier(save):
    """Names the strongest colour, and has another output that is nothing to the decoder."""
    graph = GraphBuilder()
    means = graph.op("Flatten", graph.op("GlobalAveragePool", graph.input("x", ("n", 3, 8, 8))))
    scores = graph.op("Mul", means, np.array(9, np.float32))
    graph.output(graph.op("ReduceMax", means, keepdims=0), [])
    graph.output(scores, ["n", 3])
    return element(save(graph.serialize()), "classification-generic-out", scores)


def detector(save):
    """In YOLOv8's layout: one box, whose three scores are the colours."""
    graph = GraphBuilder()
    means = graph.op("ReduceMean", graph.input("x", (1, 3, 64, 64)), keepdims=1)
    box = np.array([[[30], [20], [16], [8], [0], [2], [0]]], np.float32)
    scores = graph.op("Mul", graph.op("Reshape", means, np.array([1, 1, 1])), box * (box < 3))
    graph.output(found := graph.op("Add", scores, box * (box > 3)), [1, 7, 1])
    return element(save(graph.serialize()), "yolo-v8-out", found, "dims-order=col-major")


@pytest.fixture
def findings(tmp_path):
    (labels := tmp_path / "labels").write_text("red\ngreen\nblue\n")

    def run(elements):
        command = [PROGRAM, f"{SOURCE} ! {elements.format(labels=labels)}"]
        return subprocess.check_output(command, text=True).splitlines()

    return run


def test_a_classifiers_label(workers, save, findings):
    decoder = "classifiertensordecoder labels-file={labels}"
    assert findings(f"{classifier(save)} workers={workers} ! {decoder}") == ["green"] * 3


def test_a_detectors_boxes_behind_another_model(save, findings):
    decoder = "yolov8tensordec label-file={labels}"
    found = findings(f"{classifier(save)} ! {detector(save)} ! {decoder}")
    assert found == ["green 22 16 16 8"] * 3
