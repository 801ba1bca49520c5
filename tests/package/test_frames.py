"""Frames from Python, against Pillow. tests/frame checks the kernels themselves."""

import pickle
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


@pytest.mark.parametrize("name", ["nv12", "i420", "i422", "i444", "yuyv"])
def test_yuv_with_a_pitch_gives_the_photograph(name):
    luma, blue, red = PHOTO.convert("YCbCr").split()
    shrink = {"yuyv": (2, 1), "i422": (2, 1), "i444": 1}.get(name, 2)
    chroma = np.dstack([blue.reduce(shrink), red.reduce(shrink)])
    memory = berth.Memory.create(1 << 21)
    memory.tensor(1 << 21, "uint8").numpy()[:] = 255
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
        ((2, 3, 8, 8), {}, ValueError, "batch of 2"),
        ((3, 8, 8), {"fit": "cover"}, ValueError, "stretch.letterbox"),
        ((3, 8, 8), {"std": 0}, ValueError, "std"),
        ((3, 8, 8), {"mean": (1, 2)}, TypeError, "one number or three"),
        ((3, 8, 8), {"crop": (0, 0, 601, 0)}, ValueError, "601x0"),
        ((3, 8, 8), {"colour": 1}, TypeError, "colour"),
    ],
)
def test_a_bad_request_is_refused(shape, options, error, cause):
    with pytest.raises(error, match=cause):
        convert(rgb_image(), shape, **options)


@pytest.mark.parametrize(
    ("dtype", "options", "wanted"),
    [
        ("float16", {}, lambda x: x.astype("f2")),
        ("uint8", {}, lambda x: np.rint(255 * x)),
        ("int8", {}, lambda x: np.rint(255 * x) - 128),
        (
            "int8",
            {"scale": 0.0031, "zero_point": -7},
            lambda x: np.rint(x / 0.0031).clip(0, 134) - 7,
        ),
    ],
)
def test_an_array_of_each_type_gets_the_same_colours(dtype, options, wanted):
    array = np.empty((PHOTO.height, PHOTO.width, 3), dtype)
    rgb_image().to_tensor(array, **options)
    np.testing.assert_array_equal(array, wanted(np.asarray(PHOTO) / 255))


@pytest.mark.parametrize("kind", [list, np.array])
def test_crops_fill_a_batch_and_are_padded_as_pillow_pads(kind):
    boxes = [(x, y, 50, 30) for x in range(-60, 660, 100) for y in (-10, 200, 380)]
    batch = np.full((len(boxes) + 1, 30, 50, 3), 9, "u1")
    placements = rgb_image().to_tensor(batch, crop=kind(boxes))
    assert [placement.crop for placement in placements] == boxes
    wanted = [PHOTO.crop((x, y, x + width, y + height)) for x, y, width, height in boxes]
    np.testing.assert_array_equal(batch[:-1], wanted)
    assert (batch[-1] == 9).all()
    assert rgb_image().to_tensor(batch[:0], crop=kind([])) == []


def test_a_box_in_the_tensor_maps_back_to_the_pixels_that_it_shows():
    image = berth.Memory.create(1 << 20).image("r8", 800, 600)
    image.plane().numpy()[240:320, 120:400] = 255
    placement, found = convert(image, (1, 200, 200), crop=(-40.2, 99.8, 800, 400), fit="letterbox")
    rows, columns = np.nonzero(found[0] > 0.5)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert placement == (0, 50, 200, 100)
    assert placement.to_frame([box]).tolist() == [[120, 240, 400, 320]]
    assert pickle.loads(pickle.dumps(placement)).to_frame(box[:2]).tolist() == [120, 240]
    with pytest.raises(ValueError, match="pairs"):
        placement.to_frame([1, 2, 3])


@pytest.mark.parametrize(
    ("array", "options", "error", "cause"),
    [
        (np.empty((2, 3, 8, 8), "f4"), {"crop": [(0, 0, 1, 1)] * 3}, ValueError, "batch of 2"),
        (np.empty((2, 3, 8, 8), "f4"), {"crop": [(0, 0, 1, 1), (0,) * 4]}, ValueError, "crop 1"),
        (np.empty((2, 3, 8, 8), "f4"), {"crop": [(0, 0, np.nan, 1)]}, ValueError, "out of range"),
        (np.empty((3, 8, 8), "f8"), {}, ValueError, "float16, uint8"),
        (np.empty((3, 8, 16), "f4")[..., ::2], {}, ValueError, "contiguous"),
        (np.frombuffer(bytes(192), "u1").reshape(3, 8, 8), {}, ValueError, "read-only"),
        (np.empty((3, 8, 8), "f4"), {"stream": berth.Stream.create()}, ValueError, "berth.Tensor"),
    ],
)
def test_a_bad_array_or_batch_is_refused(array, options, error, cause):
    with pytest.raises(error, match=cause):
        rgb_image().to_tensor(array, **options)


def test_a_tensor_goes_back_to_nv12_as_pillow_would_have_it():
    image = berth.Memory.create(1 << 20).image("nv12", *PHOTO.size, pitch=640)
    planes = (np.asarray(PHOTO, "f4").transpose(2, 0, 1) / 255 - 0.5) * 4
    image.from_tensor(planes.copy(), mean=0.5, std=0.25, range="full", siting="center")
    luma, *chroma = PHOTO.convert("YCbCr").split()
    assert np.abs(image.plane(0).numpy()[..., 0] - np.int32(luma)).max() <= 1
    halved = np.dstack([plane.reduce(2) for plane in chroma])
    assert np.abs(image.plane(1).numpy() - np.int32(halved)).max() <= 1


def test_a_matte_leaves_its_letterbox_and_becomes_the_frames_alpha():
    image = berth.Memory.create(1 << 21).image("rgba8", *PHOTO.size, pitch=4096)
    image.from_tensor(np.asarray(PHOTO))
    np.testing.assert_array_equal(image.plane().numpy(), PHOTO.convert("RGBA"))
    matte = np.empty((1, 1, 90, 90), "f4")
    x, y, width, height = image.to_tensor(matte, fit="letterbox", pad=1)
    image.from_tensor(matte, fit="letterbox", order="alpha")
    small = Image.fromarray(255 * matte[0, 0, y : y + height, x : x + width])
    wanted = small.resize(PHOTO.size, Image.Resampling.BILINEAR)
    assert np.abs(image.plane().numpy()[..., 3] - wanted).max() < 0.51
    np.testing.assert_array_equal(image.plane().numpy()[..., :3], PHOTO)


@pytest.mark.parametrize(
    ("name", "channels", "options", "error", "cause"),
    [
        ("yuyv", 3, {}, NotImplementedError, "written to NV12"),
        ("nv12", 4, {}, ValueError, "has none"),
        ("nv12", 3, {"crop": (1, 0, 4, 4)}, ValueError, "even"),
        ("rgb8", 3, {"filter": "antialiased"}, NotImplementedError, "bilinear"),
    ],
)
def test_a_bad_way_back_is_refused(name, channels, options, error, cause):
    image = berth.Memory.create(4096).image(name, 8, 8)
    with pytest.raises(error, match=cause):
        image.from_tensor(np.zeros((channels, 16, 16), "f4"), **options)
