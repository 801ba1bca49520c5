"""Every format and layout of memory gives the result of a dense frame on stock ORT."""

import ctypes
import os
from itertools import pairwise

import numpy as np
import pytest

from examples.gstreamer.results import output_of, result_of
from rig import (
    FORMATS,
    Frame,
    Gst,
    GstAllocators,
    GstVideo,
    Rig,
    assert_like_stock,
    convolution,
    identity,
)

MODEL = convolution()


@pytest.mark.parametrize("size", [(70, 46), (33, 17)], ids=str)
@pytest.mark.parametrize("name", FORMATS)
def test_formats_with_the_strides_of_the_caps_and_of_a_video_meta(name, size, save):
    frame = Frame(name, *size)
    # The planes in reverse, at odd addresses where the samples are bytes.
    offsets, strides = [40_001, 20_003, 7], [301, 283, 97]
    if name == "P010_10LE":
        offsets, strides = [40_002, 20_006], [302, 286]
    padded = Gst.Buffer.new_wrapped(frame.laid_out(offsets, strides))
    with Rig(save(MODEL)) as rig:
        assert_like_stock(rig.result(frame), MODEL, frame.tensor())
        frame.describe(padded, offsets, strides)
        assert_like_stock(rig.result(frame, padded), MODEL, frame.tensor())


def file_memory(kind, data):
    """At an offset in its file. A memfd stands in for a dma-buf, and refuses the sync calls."""
    file = os.memfd_create("frame")
    os.write(file, bytes(100) + data)
    if kind == "fd":
        allocator, flags = GstAllocators.FdAllocator.new(), GstAllocators.FdMemoryFlags.NONE
        memory = GstAllocators.FdAllocator.alloc(allocator, file, 100 + len(data), flags)
    else:
        allocator = GstAllocators.DmaBufAllocator.new()
        memory = GstAllocators.DmaBufAllocator.alloc(allocator, file, 100 + len(data))
    memory.resize(100, len(data))
    return memory


def in_pieces(kind, data, cuts):
    buffer = Gst.Buffer.new()
    for start, end in pairwise([0, *cuts, len(data)]):
        if kind == "system":
            buffer.append_memory(Gst.Buffer.new_wrapped(data[start:end]).get_memory(0))
        else:
            buffer.append_memory(file_memory(kind, data[start:end]))
    return buffer


@pytest.mark.parametrize("has_meta", [False, True])
@pytest.mark.parametrize("cuts", [[], [2048, 2560]], ids=["one memory", "one for each plane"])
@pytest.mark.parametrize("kind", ["system", "fd", "dma-buf"])
def test_memory_is_read_where_it_lies_and_passed_on(kind, cuts, has_meta, save):
    frame = Frame("I420", 64, 32)
    buffer = in_pieces(kind, frame.bytes(), cuts)
    if has_meta:
        frame.describe(buffer, [0, 2048, 2560], [64, 32, 32])
    caps = frame.caps(feature="(memory:DMABuf)" * (kind == "dma-buf"))
    with Rig(save(MODEL)) as rig:
        rig.push(frame, buffer, caps)
        passed = rig.pull()
    assert_like_stock(result_of(passed, "infer"), MODEL, frame.tensor())
    # A copy, or a merge, would have put other memory in their place.
    before, after = (
        [hash(each.peek_memory(i)) for i in range(each.n_memory())] for each in (buffer, passed)
    )
    assert before == after
    assert passed.extract_dup(0, passed.get_size()) == frame.bytes()


@pytest.mark.parametrize("has_meta", [False, True])
def test_a_plane_that_is_split_between_memories(has_meta, save):
    frame = Frame("NV12", 64, 32)
    buffer = in_pieces("fd", frame.bytes(), [1000, 2500])
    if has_meta:
        frame.describe(buffer, [0, 2048], [64, 64])
    with Rig(save(MODEL)) as rig:
        assert_like_stock(rig.result(frame, buffer), MODEL, frame.tensor())


def add_crop(buffer, *rectangle):
    """The bindings cannot reach the fields, which follow those of a GstMeta."""
    meta = buffer.add_meta(GstVideo.VideoCropMeta.get_info(), None)
    (ctypes.c_uint * 4).from_address(hash(meta) + 2 * ctypes.sizeof(ctypes.c_void_p))[:] = rectangle
    return buffer


def test_only_the_visible_part_is_read(save):
    coded, shown = Frame("NV12", 80, 64), Frame("NV12", 50, 30)

    def buffer():
        return coded.describe(coded.buffer(), [0, 80 * 64], [80, 80])

    with Rig(save(MODEL)) as rig:
        assert_like_stock(rig.result(shown, buffer()), MODEL, coded.tensor(crop=(0, 0, 50, 30)))
        result = rig.result(shown, add_crop(buffer(), 11, 6, 50, 30))
        assert_like_stock(result, MODEL, coded.tensor(crop=(11, 6, 50, 30)))
        Gst.util_set_object_arg(rig.element, "crop", "<4,3,20,10>")
        result = rig.result(shown, add_crop(buffer(), 11, 6, 50, 30))
        assert_like_stock(result, MODEL, coded.tensor(crop=(15, 9, 20, 10)))
        fields = "frame-width", "frame-height", "crop-x", "crop-y", "crop-width", "crop-height"
        assert [result.get_value(field) for field in fields] == [50, 30, 4, 3, 20, 10]


@pytest.mark.parametrize(
    ("name", "colorimetry"),
    [
        ("I420", "bt601"),
        ("I420", "bt709"),
        ("YV12", "bt709"),
        ("NV12", "1:4:0:0"),
        ("YUY2", "1:3:0:0"),
        ("UYVY", "bt601"),
        ("NV21", "bt709"),
        ("P010_10LE", "2:6:0:0"),
        ("I420_10LE", "bt709"),
        ("BGRx", "sRGB"),
    ],
)
def test_colours_are_those_that_gstreamer_means(name, colorimetry, save):
    orange, frame = (200, 120, 40), Frame("RGB", 64, 32)
    frame.planes[0][:] = orange * 64
    converter = f"videoconvert ! video/x-raw,format={name},colorimetry={colorimetry} !"
    with Rig(save(identity((1, 8, 8, 3))), before=converter) as rig:
        pixels = output_of(rig.result(frame), "y")
    # videoconvert is off by up to 3, and the wrong matrix or range by over 6.
    assert np.abs(255 * pixels - orange).max() < 3


@pytest.mark.parametrize("colorimetry", ["", ",colorimetry=bt601"])
def test_the_chroma_is_sited_as_the_caps_say(colorimetry, save):
    frame = Frame("NV12")
    sitings = {"jpeg": "center", "mpeg2": "left", "cosited": "top-left", "v-cosited": "top"}
    with Rig(save(MODEL)) as rig:
        for site, siting in (sitings | {"dv": "top-left", "": "left"}).items():
            caps = frame.caps(colorimetry + (site and f",chroma-site={site}"))
            assert_like_stock(rig.result(frame, caps=caps), MODEL, frame.tensor(siting=siting))


def test_rgb_of_limited_range_is_stretched(save):
    frame = Frame("RGB", 8, 4)
    frame.planes[0][:] = (16, 235, 89) * 8
    with Rig(save(identity((1, 8, 8, 3))), "fit=letterbox pad=<0.25> mean=<1> std=<2>") as rig:
        pixels = output_of(rig.result(frame, caps=frame.caps(",colorimetry=2:1:0:0")), "y")
    assert 2 * pixels[0, 4, 0] + 1 == pytest.approx([0, 1, 1 / 3], abs=1e-5)
    assert 2 * pixels[0, 0, 0] + 1 == pytest.approx([0.25] * 3, abs=1e-5)


def test_a_matrix_that_berth_lacks_is_refused(save):
    with Rig(save(MODEL)) as rig:
        rig.push(Frame(), caps=Frame().caps(",colorimetry=smpte240m"))
        assert "colorimetry smpte240m is not BT.601, BT.709 or BT.2020" in rig.error().message


FRAME = Frame("NV12", 64, 32)
BROKEN = {
    "plane 1: its 1024 bytes at offset 2048 leave the buffer of 3071": lambda: (
        Gst.Buffer.new_wrapped(FRAME.bytes()[:-1])
    ),
    "plane 1: its 1039 bytes at": lambda: FRAME.describe(FRAME.buffer(), [0, 2048], [64, 65]),
    "at offset 18446744073709551615": lambda: FRAME.describe(
        FRAME.buffer(), [0, 2**64 - 1], [64, 64]
    ),
    "its stride is 63": lambda: FRAME.describe(FRAME.buffer(), [0, 2048], [63, 64]),
    "its stride is -64": lambda: FRAME.describe(FRAME.buffer(), [1984, 2048], [-64, 64]),
    "another format than the NV12": lambda: Frame("RGB").describe(FRAME.buffer(), [0], [64]),
    "leaves the frame of 64x32": lambda: add_crop(FRAME.buffer(), 1, 0, 64, 32),
    "leave the buffer of 0 bytes": Gst.Buffer.new,
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_buffer_that_does_not_hold_its_frame_is_an_error(cause, workers, save):
    with Rig(save(MODEL), f"workers={workers}") as rig:
        rig.push(FRAME, BROKEN[cause]())
        assert cause in rig.error().message
        assert rig.sink.try_pull_sample(0) is None
