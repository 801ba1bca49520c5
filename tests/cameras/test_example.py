import re
import subprocess
import sys

from PIL import Image

from devkit import ROOT
from devkit.serving import use_build


def test_every_frame_is_answered_across_the_restart_and_the_objects_are_named(tmp_path):
    use_build()
    command = [sys.executable, "-m", "examples.cameras.demo", tmp_path / "out.png", "--frames=4"]
    shown = subprocess.check_output(command, cwd=ROOT, text=True, timeout=600)
    assert "Killed the server after 6 frames" in shown
    # Each camera may have had one more answer by then.
    assert 3 <= int(re.search(r"answered (\d+) requests for detr", shown)[1]) <= 6
    seen = dict(re.findall(r"^(\S+), 4 frames: (.*)", shown, re.MULTILINE))
    assert ": sulphur-crested cockatoo" in seen["cockatoo.mp4"]
    assert "potted plant" in seen["realshort.mp4"]
    assert "cup: espresso (4)" in seen["coffee.mp4"]
    colours = {colour for _, colour in Image.open(tmp_path / "out.png").getcolors(1 << 20)}
    assert (0x00, 0xDC, 0xFF) in colours
