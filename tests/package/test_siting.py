"""Chroma siting, through Python, the command and the server. tests/frame checks the kernels."""

import numpy as np
import onnxruntime_ep_berth as berth
import pytest
from test_cli import first_output

import small_models
from devkit.serving import serve

# Where the first chroma sample stands, in pixels from the middle of the first pixel.
SITES = {
    None: (0, 0.5),
    "left": (0, 0.5),
    "center": (0.5, 0.5),
    "top-left": (0, 0),
    "top": (0.5, 0),
    "bottom-left": (0, 1),
    "bottom": (0.5, 1),
}
# Grey, with U rising by 8 for each sample across, and V for each sample down.
RAMPS = 128 + 8 * np.dstack(np.meshgrid(range(4), range(4)))
FRAME = np.concatenate([np.full(64, 128), RAMPS.ravel()]).astype("u1")


def assert_sited(pixels, siting):
    red, _, blue = 255 * pixels[0, 4, 4] - 128
    assert (4 - blue / 1.772 / 4, 4 - red / 1.402 / 4) == pytest.approx(SITES[siting], abs=1e-3)


def test_every_way_in_puts_the_chroma_where_it_is_told(save, tmp_path, socket_path):
    model = save(small_models.identity([1, 8, 8, 3]))
    FRAME.tofile(path := tmp_path / "frame")
    memory = berth.Memory.create(4096)
    memory.tensor(len(FRAME), "uint8").numpy()[:] = FRAME
    tensor = memory.tensor((1, 8, 8, 3), offset=1024)
    with serve(model, socket_path), berth.connect(socket_path, slots=1) as client:
        for siting in SITES:
            settings = {"range": "full"} | ({"siting": siting} if siting else {})
            memory.image("nv12", 8, 8).to_tensor(tensor, **settings)
            assert_sited(tensor.numpy(), siting)
            client.frame("x", "nv12", 8, 8, **settings).numpy()[:] = FRAME
            client.submit()
            assert_sited(client.collect()["y"].numpy(), siting)
            options = [f"--{name}={value}" for name, value in settings.items()]
            assert_sited(first_output("run", model, path, "--raw=nv12:8x8", *options), siting)
