"""Prints a compilation database without the repeats that would tell clang-tidy nothing new.

Kernels are compiled once for each instruction set, and some sources by several targets. One command
is enough for a file that has no #if. Each instruction set also keeps its shortest file, so that its
own header is checked.
"""

import json
import re
import sys
from pathlib import Path


def unique(commands: list[dict[str, str]]) -> list[dict[str, str]]:
    texts = {entry["file"]: Path(entry["file"]).read_text() for entry in commands}
    seen: set[object] = set()
    kept = []
    for entry in sorted(commands, key=lambda entry: len(texts[entry["file"]])):
        variant = re.findall(r"-DBERTH_VARIANT=(\w+)", entry["command"])
        covers = {entry["file"], *((Path(entry["file"]).parent, name) for name in variant)}
        if not covers <= seen or "#if" in texts[entry["file"]]:
            kept.append(entry)
        seen |= covers
    return kept


if __name__ == "__main__":
    json.dump(unique(json.load(sys.stdin)), sys.stdout)
