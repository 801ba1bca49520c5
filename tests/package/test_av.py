"""PyAV's frames, against FFmpeg's own conversion."""

import av
import numpy as np
import onnxruntime_ep_berth as berth
import pytest
from onnxruntime_ep_berth._av import _FORMATS
from test_frames import PHOTO

BT709, BT2020, FULL_RANGE = 1, 9, 2
SMOOTH = PHOTO.resize((12, 8)).resize((302, 201))


def colours(frame, **options):
    pixels = np.empty((frame.height, frame.width, 3), "u1")
    assert berth.to_tensor(frame, pixels, **options) == (0, 0, frame.width, frame.height)
    return pixels.astype(int)


@pytest.mark.parametrize("name", _FORMATS)
def test_each_format_gives_the_photograph(name):
    frame = av.VideoFrame.from_image(SMOOTH).reformat(format=name, dst_colorspace=5)
    wanted = frame.to_ndarray(format="gray")[..., None] if "gray" in name else SMOOTH
    assert np.abs(colours(frame) - wanted).mean() < 1.5


@pytest.mark.parametrize("colorspace", [BT709, BT2020])
def test_the_frames_colours_are_the_defaults(colorspace):
    frame = av.VideoFrame.from_image(SMOOTH).reformat(
        format="yuv444p", dst_colorspace=colorspace, dst_color_range=FULL_RANGE
    )
    assert np.abs(colours(frame) - SMOOTH).max() <= 2
    assert np.abs(colours(frame, matrix="bt601") - SMOOTH).max() > 6
    assert np.abs(colours(frame, range="limited") - SMOOTH).max() > 6


def test_crops_of_a_frame_go_into_shared_memory():
    batch = berth.Memory.create(4096).tensor((2, 8, 8, 3), "uint8")
    berth.to_tensor(av.VideoFrame.from_image(PHOTO), batch, crop=[(5, 9, 8, 8), (-4, 0, 8, 8)])
    wanted = [PHOTO.crop((5, 9, 13, 17)), PHOTO.crop((-4, 0, 4, 8))]
    np.testing.assert_array_equal(batch.numpy(), wanted)


def test_what_cannot_be_read_is_refused():
    with pytest.raises(NotImplementedError, match="yuv410p: call frame"):
        colours(av.VideoFrame(8, 8, "yuv410p"))
    frame = av.VideoFrame(8, 8, "yuv420p")
    with pytest.raises(ValueError, match="needs a berth"):
        colours(frame, stream=berth.Stream.create())
    frame.colorspace = 8
    with pytest.raises(NotImplementedError, match="colorspace 8"):
        colours(frame)
    with pytest.raises(TypeError, match="not bytes"):
        berth.to_tensor(b"", np.empty((3, 8, 8), "f4"))
