"""Frames from Python, against Pillow. tests/frame checks the kernels themselves."""

from importlib.resources import files

import numpy as np
import onnxruntime_ep_berth as berth
import pytest
from PIL import Image

PHOTO = Image.open(files("skimage") / "data" / "coffee.png").convert("RGB")


def convert(image, shape, **options):
    tensor = berth.Memory.create(4 * int(np.prod(shape))).tensor(shape)
    return image.to_tensor(tensor, **options), tensor.numpy()


def rgb_image():
    image = berth.Memory.create(1 << 20).image("rgb8", *PHOTO.size, pitch=2048)
    image.plane().numpy()[:] = PHOTO
    return image


def test_antialiasing_is_pillows():
    _, found = convert(rgb_image(), (90, 70, 3), crop=(31, 7, 500, 333), filter="antialiased")
    wanted = PHOTO.crop((31, 7, 531, 340)).resize((70, 90), Image.Resampling.BILINEAR)
    assert np.abs(255 * found - wanted).max() < 1.1


@pytest.mark.parametrize("name", ["nv12", "i420", "yuyv"])
def test_yuv_with_a_pitch_gives_the_photograph(name):
    luma, blue, red = PHOTO.convert("YCbCr").split()
    shrink = (2, 1) if name == "yuyv" else (2, 2)
    chroma = np.dstack([blue.reduce(shrink), red.reduce(shrink)])
    memory = berth.Memory.create(1 << 20)
    memory.tensor(1 << 20, "uint8").numpy()[:] = 255
    image = memory.image(name, *PHOTO.size, pitch=1280)
    image.plane().numpy()[..., 0] = luma
    if name == "yuyv":
        image.plane().numpy()[..., 1] = chroma.reshape(PHOTO.height, -1)
    elif name == "nv12":
        image.plane(1).numpy()[:] = chroma
    else:
        image.plane(1).numpy()[..., 0], image.plane(2).numpy()[..., 0] = chroma.transpose(2, 0, 1)
    options = {"range": "full", "matrix": "bt601", "filter": "antialiased", "order": "bgr"}
    _, found = convert(image, (1, 3, 40, 60), mean=0.5, std=(1, 2, 4), siting="center", **options)
    wanted = np.asarray(PHOTO.resize((60, 40), Image.Resampling.BILINEAR))[..., ::-1]
    colors = 255 * (found[0].transpose(1, 2, 0) * (1, 2, 4) + 0.5)
    assert np.abs(colors - wanted).max() < 4


def test_a_letterbox_says_where_the_picture_is():
    picture, found = convert(rgb_image(), (1, 60, 60), fit="letterbox", pad=2)
    assert picture == (0, 10, 60, 40)
    assert (found[0] == 2).all(axis=1).tolist() == [True] * 10 + [False] * 40 + [True] * 10


@pytest.mark.parametrize(
    ("shape", "options", "error", "cause"),
    [
        ((2, 3, 8, 8), {}, ValueError, "one dense float32 picture"),
        ((3, 8, 8), {"fit": "cover"}, ValueError, "stretch.letterbox"),
        ((3, 8, 8), {"std": 0}, ValueError, "std"),
        ((3, 8, 8), {"mean": (1, 2)}, TypeError, "one number or three"),
        ((3, 8, 8), {"crop": (0, 0, 601, 1)}, ValueError, "leaves the frame"),
        ((3, 8, 8), {"colour": 1}, TypeError, "colour"),
    ],
)
def test_a_bad_request_is_refused(shape, options, error, cause):
    with pytest.raises(error, match=cause):
        convert(rgb_image(), shape, **options)
