"""A Ray instance that keeps to this machine, and leaves no file behind."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import ray

# One for the process, which keeps the first that it has read.
TOKEN = secrets.token_hex(32)


def private_environment(home: Path) -> dict[str, str]:
    """Variables under which Ray contacts no other host. It writes a file into `home`."""
    # Without this file Ray asks the clouds' metadata servers where it is, even with its usage
    # statistics and its dashboard turned off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN": TOKEN,
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # On Linux too, this makes the node's address the loopback one. Otherwise Ray finds it by
        # connecting a socket to a public address, and listens on every interface.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, private_environment(Path(home))),
        # This process read the last of those variables when it imported Ray.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init("local", num_cpus=cpus, include_dashboard=False, object_store_memory=256 << 20)
        try:
            yield
        finally:
            ray.shutdown()
