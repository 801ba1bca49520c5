"""The GStreamer element of the build tree."""

import os

from devkit import BUILD

PLUGINS = BUILD / "lib/gstreamer-1.0"


def use_element() -> None:
    """Makes GStreamer find it, in this process and in its children."""
    if not (PLUGINS / "libgstberth.so").is_file():
        raise FileNotFoundError(f"no element in {PLUGINS}: run `make gstreamer`")
    os.environ["GST_PLUGIN_PATH"] = str(PLUGINS)
    # The user's own list of plugins is left as it is.
    os.environ["GST_REGISTRY"] = str(BUILD / "gstreamer-registry.bin")
