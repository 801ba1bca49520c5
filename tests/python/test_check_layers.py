"""The lint step that checks the direction of includes."""

import subprocess
import sys

import pytest

from devkit import ROOT

HEADERS = "src/base/status.h", "src/core/memory.h", "src/ops/plan.h", "cli/command.h"


@pytest.mark.parametrize(
    ("source", "include", "complaint"),
    [
        ("src/ops/a.c", '"core/memory.h"', ""),
        ("cli/a.c", '"command.h"', ""),
        ("src/os/a.c", '"core/memory.h"', ":1: src/os may not include src/core/memory.h"),
        ("cli/a.c", "<ops/plan.h>", ":1: cli may not include src/ops/plan.h"),
        ("gst/a.c", '"../cli/command.h"', ":1: gst may not include cli/command.h"),
        ("gst/a.c", '"command.h"', ":1: command.h is neither beside this file nor under src/"),
        ("src/new/a.c", "<stdio.h>", ": its folder is not in the table of layers"),
    ],
)
def test_an_include_must_point_down(tmp_path, source, include, complaint):
    for name, text in {**dict.fromkeys(HEADERS, ""), source: f"#include {include}\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, ROOT / "scripts/check_layers.py"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    expected = (1, f"{source}{complaint}\n") if complaint else (0, "")
    assert (ended.returncode, ended.stderr) == expected
