import re
import subprocess
import sys

import numpy as np

from devkit import ROOT
from rig import PATIENCE, Gst


def test_the_example_names_the_bird_and_saves_a_video_with_its_drawing(tmp_path):
    video = tmp_path / "cockatoo.webm"
    command = [sys.executable, "-m", "examples.gstreamer.annotate", video, "--rate=2"]
    shown = subprocess.check_output(command, cwd=ROOT, text=True, timeout=300)
    count, label = re.search(r"of (\d+) frames: (.*)", shown).groups()
    assert label == "sulphur-crested cockatoo"

    player = Gst.parse_launch(
        f"filesrc location={video} ! matroskademux ! vp8dec ! videoconvert ! "
        "video/x-raw,format=RGB ! appsink name=sink sync=false"
    )
    player.set_state(Gst.State.PLAYING)
    samples = list(iter(lambda: player.get_by_name("sink").try_pull_sample(PATIENCE), None))
    player.set_state(Gst.State.NULL)
    assert len(samples) == int(count) >= 25
    for sample in samples:
        frame = np.frombuffer(sample.get_buffer().extract_dup(0, 720 * 1280 * 3), np.uint8)
        frame = frame.reshape(720, 1280, 3).astype(int)
        caption = frame[:75, :150].mean(axis=2)
        assert np.median(caption) < 70 < 220 < caption.max()
        assert (frame[..., 2] - frame[..., 0]).max() > 60  # the glow
