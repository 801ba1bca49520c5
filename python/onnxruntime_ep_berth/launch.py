"""Runs a Python program whose ONNX Runtime sessions then use Berth."""

import argparse
import runpy
import sys
from pathlib import Path

from onnxruntime_ep_berth._install import install


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m onnxruntime_ep_berth.launch",
        "%(prog)s [OPTION...] (SCRIPT | -m MODULE) [ARGUMENT...]",
        __doc__,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-d", "--device", default="cpu", metavar="NAME", help="default: cpu")
    add("-t", "--threads", type=int, metavar="N", help="default: what the program asks for")
    add("-p", "--precision", choices=["exact", "fast"], help="default: exact")
    add("-O", "--option", type=_pair, action="append", metavar="KEY=VALUE", help="may be repeated")
    add("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    if not given.program:
        parser.error("expected a script, or -m and a module")
    name = given.program[0]
    if not (given.is_module or Path(name).exists()):
        parser.error(f"there is no file {name!r}")
    options = dict(given.option or []) | ({"precision": given.precision} if given.precision else {})
    try:
        install(given.device, threads=given.threads, **options)
    except Exception as error:
        parser.error(str(error))
    sys.argv[:] = given.program
    if given.is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(name).resolve().parent)
    # As under python itself, __file__ must have a folder, and stay right after a chdir.
    runpy.run_path(str(Path(name).absolute()), run_name="__main__")


if __name__ == "__main__":
    main()
