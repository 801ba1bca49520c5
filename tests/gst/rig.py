"""The element between an appsrc and an appsink, frames for it, and what stock ORT makes of them."""

from dataclasses import dataclass

import gi
import numpy as np
import onnxruntime_ep_berth as berth

from devkit.builder import GraphBuilder, random_weight
from devkit.sessions import TOLERANCE, cpu_session, relative_error
from examples.gstreamer.results import Gst, output_of, result_of

for library in "GstAllocators", "GstApp", "GstVideo":
    gi.require_version(library, "1.0")
from gi.repository import GLib, GstAllocators, GstApp, GstVideo  # noqa: E402, F401

Gst.init(None)
# GStreamer's own checks report a misuse of it this way.
GLib.log_set_always_fatal(GLib.LogLevelFlags.LEVEL_CRITICAL)
PATIENCE = 60 * Gst.SECOND
FRAME_TIME = Gst.SECOND // 25

# Berth's name, and for each plane: bytes for a sample, and pixels to a sample across and down.
FORMATS = {
    "NV12": ("nv12", [(1, 1, 1), (2, 2, 2)]),
    "NV21": ("nv21", [(1, 1, 1), (2, 2, 2)]),
    "P010_10LE": ("p010", [(2, 1, 1), (4, 2, 2)]),
    "I420": ("i420", [(1, 1, 1), (1, 2, 2), (1, 2, 2)]),
    "YV12": ("i420", [(1, 1, 1), (1, 2, 2), (1, 2, 2)]),
    "Y42B": ("i422", [(1, 1, 1), (1, 2, 1), (1, 2, 1)]),
    "Y444": ("i444", [(1, 1, 1)] * 3),
    "YUY2": ("yuyv", [(4, 2, 1)]),
    "UYVY": ("uyvy", [(4, 2, 1)]),
    "RGB": ("rgb8", [(3, 1, 1)]),
    "BGR": ("bgr8", [(3, 1, 1)]),
    "RGBA": ("rgba8", [(4, 1, 1)]),
    "BGRA": ("bgra8", [(4, 1, 1)]),
    "RGBx": ("rgba8", [(4, 1, 1)]),
    "BGRx": ("bgra8", [(4, 1, 1)]),
    "GRAY8": ("r8", [(1, 1, 1)]),
}


def convolution(dims=(1, 3, 24, 32), layers=1):
    """One that Berth takes, and in whose output "y" every pixel shows."""
    rng, graph = np.random.default_rng(0), GraphBuilder()
    x = graph.op("Conv", graph.input("x", dims), random_weight(rng, 32, 3, 3, 3), pads=[1] * 4)
    weight = graph.constant(random_weight(rng, 32, 32, 3, 3))
    for _ in range(layers):
        x = graph.op("Conv", graph.op("Tanh", x), weight, pads=[1] * 4)
    graph.nodes[-1].output[0] = "y"
    graph.output("y")
    return graph.serialize()


def identity(dims, dtype=np.float32):
    graph = GraphBuilder()
    graph.op("Identity", graph.input("x", dims, dtype))
    graph.nodes[-1].output[0] = "y"
    graph.output("y", dtype=dtype)
    return graph.serialize()


@dataclass
class Frame:
    format: str = "NV12"
    width: int = 70
    height: int = 46
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.planes = [
            rng.integers(0, 256, (-(-self.height // down), size * -(-self.width // across)), "u1")
            for size, across, down in FORMATS[self.format][1]
        ]

    def caps(self, more="", feature=""):
        size = f"width={self.width},height={self.height},framerate=25/1"
        return f"video/x-raw{feature},format={self.format},{size}{more}"

    def laid_out(self, offsets, strides):
        """Its bytes, with junk between the rows and nothing after the last."""
        places = list(zip(self.planes, offsets, strides, strict=False))
        size = max(at + (len(rows) - 1) * stride + rows.shape[1] for rows, at, stride in places)
        data = np.full(size, 0xA5, "u1")
        for rows, at, stride in places:
            np.ndarray(rows.shape, "u1", data, at, (stride, 1))[:] = rows
        return data.tobytes()

    def bytes(self):
        info = GstVideo.VideoInfo.new_from_caps(Gst.Caps.from_string(self.caps()))
        return self.laid_out(info.offset, info.stride).ljust(info.size, b"\xa5")

    def buffer(self):
        return Gst.Buffer.new_wrapped(self.bytes())

    def describe(self, buffer, offsets, strides):
        count, kind = len(self.planes), GstVideo.VideoFormat.from_string(self.format)
        offsets, strides = ([*values, 0, 0, 0][:4] for values in (offsets, strides))
        GstVideo.buffer_add_video_meta_full(
            buffer, 0, kind, self.width, self.height, count, offsets, strides
        )
        return buffer

    def tensor(self, shape=(1, 3, 24, 32), **settings):
        """What libberth makes of a dense copy."""
        planes = [self.planes[i] for i in (0, 2, 1)] if self.format == "YV12" else self.planes
        dense = np.concatenate([plane.ravel() for plane in planes])
        memory = berth.Memory.create(dense.size)
        memory.tensor(dense.shape, "uint8").numpy()[:] = dense
        width = self.width + self.width % 2 * (self.format in ("YUY2", "UYVY"))
        image = memory.image(FORMATS[self.format][0], width, self.height)
        tensor = berth.Memory.create(4 * int(np.prod(shape))).tensor(shape)
        image.to_tensor(tensor, **{"crop": (0, 0, self.width, self.height)} | settings)
        return tensor.numpy()


def assert_like_stock(result, model, tensor, precision="exact"):
    stock = cpu_session(model)
    references = stock.run(None, {stock.get_inputs()[0].name: tensor})
    for output, reference in zip(stock.get_outputs(), references, strict=True):
        ours = output_of(result, output.name)
        assert ours.dtype == reference.dtype
        assert relative_error(ours, reference) <= TOLERANCE[precision]


class Rig:
    def __init__(self, model, properties="", before="", after=""):
        named = f'model="{model}"' if model else ""
        self.pipeline = Gst.parse_launch(
            f"appsrc name=source format=time ! {before} berthinfer name=infer {named} {properties} "
            f"! {after} appsink name=sink sync=false async=false enable-last-sample=false"
        )
        self.source, self.element, self.sink = map(
            self.pipeline.get_by_name, ("source", "infer", "sink")
        )
        self.pushed = 0

    def __enter__(self):
        self.pipeline.set_state(Gst.State.PLAYING)
        return self

    def __exit__(self, *_):
        self.pipeline.set_state(Gst.State.NULL)

    def push(self, frame, buffer=None, caps=None):
        buffer = frame.buffer() if buffer is None else buffer
        buffer.pts, buffer.duration = self.pushed * FRAME_TIME, FRAME_TIME
        self.pushed += 1
        caps = Gst.Caps.from_string(caps or frame.caps())
        self.source.push_sample(Gst.Sample.new(buffer, caps, None, None))

    def pull(self):
        sample = self.sink.try_pull_sample(PATIENCE)
        assert sample, self.pipeline.get_bus().pop_filtered(Gst.MessageType.ERROR).parse_error()
        return sample.get_buffer()

    def result(self, *frame, **details):
        self.push(*frame, **details)
        return result_of(self.pull(), "infer")

    def message(self, kind):
        return self.pipeline.get_bus().timed_pop_filtered(PATIENCE, kind)

    def error(self):
        message = self.message(Gst.MessageType.ERROR)
        assert message.src == self.element
        return message.parse_error()[0]
