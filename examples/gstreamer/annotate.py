"""Draws on a video what ResNet-18 sees in each frame, and where, and saves that as WebM."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import gi
import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

from devkit import Array
from devkit.models import model_path
from devkit.photos import imagenet_labels
from examples.gstreamer.results import output_of, result_of

gi.require_version("GstVideo", "1.0")
from gi.repository import Gst, GstVideo  # noqa: E402

# From Debian's python3-imageio. Copyright 2015 imageio contributors, BSD-2-Clause.
CLIP = Path("/usr/lib/python3/dist-packages/imageio/resources/images/cockatoo.mp4")
PIPELINE = """
    filesrc name=source ! decodebin ! videorate name=rate drop-only=true !
    videoconvert ! video/x-raw,format=I420,colorimetry={bt601,bt709} ! queue !
    berthinfer name=infer mean=<0.485,0.456,0.406> std=<0.229,0.224,0.225> filter=antialiased !
    queue ! overlaycomposition name=overlay ! vp8enc deadline=1 cpu-used=8 target-bitrate=3000000 !
    webmmux ! filesink name=sink
"""
GLOW_SIZE, GLOW_COLOUR, GLOW_ALPHA = (160, 90), (0, 220, 255), 120


class Painter:
    """The classifier is linear, so its weights tell what each part of the frame adds to a class."""

    def __init__(self, model: Path) -> None:
        """Writes the model, with the features before its last pooling as another output."""
        network = onnx.load(model_path("resnet18-imagenet"))
        pooling, _, classifier = network.graph.node[-3:]
        self.features = pooling.input[0]
        network.graph.output.add(name=self.features)
        onnx.save(network, model)
        weights = next(w for w in network.graph.initializer if w.name == classifier.input[1])
        self.weights = onnx.numpy_helper.to_array(weights)
        self.labels = imagenet_labels()
        self.seen: Counter[str] = Counter()

    def draw(self, _: Gst.Element, sample: Gst.Sample) -> GstVideo.VideoOverlayComposition:
        result = result_of(sample.get_buffer(), "infer")
        width, height = result.get_value("frame-width"), result.get_value("frame-height")
        logits = output_of(result, "logits")[0]
        best = int(logits.argmax())
        chance = 1 / np.exp(logits - logits[best]).sum()
        self.seen[self.labels[best]] += 1

        evidence = np.tensordot(self.weights[best], output_of(result, self.features)[0], 1)
        composition = GstVideo.VideoOverlayComposition.new(_layer(_glow(evidence), width, height))
        caption = _caption(f"{self.labels[best]}  {chance:.0%}", max(height // 16, 8))
        composition.add_rectangle(_layer(caption, *caption.size))
        return composition


def _glow(evidence: Array) -> Image.Image:
    """The stronger, the more a place speaks for the class."""
    share = np.clip(evidence / evidence.max(), 0, 1)
    alpha = Image.fromarray((GLOW_ALPHA * share).astype(np.uint8))
    glow = Image.new("RGB", GLOW_SIZE, GLOW_COLOUR)
    glow.putalpha(alpha.resize(GLOW_SIZE, Image.Resampling.BICUBIC))
    return glow


def _caption(text: str, size: int) -> Image.Image:
    font = ImageFont.load_default(size)
    caption = Image.new("RGBA", (int(font.getlength(text)) + size, 7 * size // 4), (0, 0, 0, 200))
    ImageDraw.Draw(caption).text((size // 2, size // 4), text, "white", font)
    return caption


def _layer(image: Image.Image, width: int, height: int) -> GstVideo.VideoOverlayRectangle:
    pixels = Gst.Buffer.new_wrapped(image.tobytes("raw", "BGRA"))
    GstVideo.buffer_add_video_meta(pixels, 0, GstVideo.VideoFormat.BGRA, *image.size)
    return GstVideo.VideoOverlayRectangle.new_raw(pixels, 0, 0, width, height, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a .webm file")
    parser.add_argument("--video", type=Path, default=CLIP, help=f"default: {CLIP}")
    parser.add_argument("--rate", type=int, default=60, help="the most frames per second to keep")
    arguments = parser.parse_args()

    Gst.init(None)
    pipeline = Gst.parse_launch(PIPELINE)
    with TemporaryDirectory() as folder:
        painter = Painter(model := Path(folder, "model.onnx"))
        pipeline.get_by_name("source").props.location = str(arguments.video)
        pipeline.get_by_name("rate").props.max_rate = arguments.rate
        pipeline.get_by_name("infer").props.model = str(model)
        pipeline.get_by_name("overlay").connect("draw", painter.draw)
        pipeline.get_by_name("sink").props.location = str(arguments.output)
        pipeline.set_state(Gst.State.PLAYING)
        ends = Gst.MessageType.EOS | Gst.MessageType.ERROR
        # In short waits, between which Python answers Ctrl-C.
        while not (end := pipeline.get_bus().timed_pop_filtered(Gst.SECOND // 10, ends)):
            pass
        pipeline.set_state(Gst.State.NULL)
    if end.type == Gst.MessageType.ERROR:
        error, details = end.parse_error()
        sys.exit(f"{error.message}\n{details}")
    for label, count in painter.seen.most_common(3):
        print(f"{count:>4} of {painter.seen.total()} frames: {label}")
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
