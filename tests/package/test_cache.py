"""berth cache."""

import os
import subprocess

import numpy as np
import onnxruntime_ep_berth as berth
from test_cli import command, report

from devkit.builder import GraphBuilder


def test_lists_and_clears_only_its_own_files(save, tmp_path):
    graph = GraphBuilder()
    graph.output(graph.op("MatMul", graph.input("x", [1, 256]), np.ones((256, 512), np.float32)))
    folder = tmp_path / "cache"
    session = berth.session(save(graph.serialize()), cache_dir=str(folder))
    (folder / "notes.txt").write_text("mine")

    (entry,) = report("cache", folder)["entries"]
    assert (entry["bytes"] >> 10, entry["in_use"]) == (512, True)
    assert entry["key"] in command("cache", folder)
    assert command("cache", folder, "--clear") == "Removed 1 entry, 0.5 MiB\n"
    assert sorted(path.name for path in folder.iterdir()) == ["berth-weights.lock", "notes.txt"]
    np.testing.assert_array_equal(session.run(None, {"x": np.ones((1, 256), np.float32)})[0], 256)


def test_the_files_of_version_0_1_are_listed_evicted_and_cleared(save, tmp_path):
    (folder := tmp_path / "cache").mkdir(0o700)
    old_keys = ["0123456789abcdef" * 2, "f" * 32]
    for age, key in enumerate(old_keys):
        (path := folder / f"{key}.berth-weights").write_bytes(
            bytes(900 << 10) + b"berth weights 1\0" + bytes.fromhex(key) + bytes(16)
        )
        os.utime(path, (age, age))
    assert [entry["key"] for entry in report("cache", folder)["entries"]] == old_keys

    graph = GraphBuilder()
    graph.output(graph.op("MatMul", graph.input("x", [1, 256]), np.ones((256, 512), np.float32)))
    berth.session(save(graph.serialize()), cache_dir=str(folder), cache_limit_mb=2)
    kept, new = report("cache", folder)["entries"]
    assert (kept["key"], new["bytes"] >> 10) == (old_keys[1], 512)
    assert command("cache", folder, "--clear").startswith("Removed 2 entries")


def test_a_gpus_tuning_is_listed_evicted_and_cleared(save, tmp_path):
    (folder := tmp_path / "cache").mkdir(0o700)
    for age, key in enumerate(["0" * 32, "f" * 32]):
        (path := folder / f"{key}.berth-tuning").write_bytes(bytes(900 << 10))
        os.utime(path, (age, age))
    graph = GraphBuilder()
    graph.output(graph.op("MatMul", graph.input("x", [1, 256]), np.ones((256, 512), np.float32)))
    berth.session(save(graph.serialize()), cache_dir=str(folder), cache_limit_mb=2)
    kept, new = report("cache", folder)["entries"]
    assert (kept["key"], kept["kind"], new["kind"]) == ("f" * 32, "tuning", "weights")
    assert command("cache", folder, "--clear").startswith("Removed 2 entries")
    assert [path.name for path in folder.iterdir()] == ["berth-weights.lock"]


def test_the_plugin_neither_loads_nor_offers_a_libcrypto():
    """The host may bring its own, of any version, before or after the plugin."""
    listing = ["readelf", "--dynamic", "--dyn-syms", "--wide", berth.get_library_path()]
    tables = subprocess.check_output(listing, text=True)
    assert "CreateEpFactories" in tables
    assert [name for name in ("libcrypto", "SHA256", "OPENSSL") if name in tables] == []


def test_names_a_missing_folder(tmp_path):
    message = command("cache", tmp_path / "nowhere", status=1)
    assert "nowhere: cannot open the folder: No such file" in message
