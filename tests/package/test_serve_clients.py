"""What a client can do besides plain requests: share frames, give up, skip ahead and reconnect."""

import asyncio
import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime_ep_berth as berth
import pytest
from test_serve import eventually, rows

import small_models
from devkit.serving import serve, status


@contextmanager
def paused(server):
    server.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    try:
        yield
    finally:
        server.send_signal(signal.SIGCONT)


def kill(server):
    server.kill()
    server.wait()


def submit(client, value):
    client.tensor("x", (1, 256)).numpy()[:] = value
    return client.submit()


def collect(client, timeout=30):
    """The request's number, and the value that it was given."""
    y = client.collect(timeout)["y"].numpy()
    assert (y == y[0, 0]).all()
    return client.collected, y[0, 0] / 2


def random_image(seed, memory=None):
    memory = memory or berth.Memory.create(1 << 14)
    np.frombuffer(memory, np.uint8)[:] = np.random.default_rng(seed).integers(256, size=1 << 14)
    return memory.image("nv12", 64, 48, offset=256, pitch=80)


def test_one_frame_goes_to_several_models_of_any_type(tmp_path, socket_path):
    kinds = {
        "float32": ((1, 3, 16, 24), {"mean": 0.5}),
        "float16": ((1, 3, 20, 20), {"fit": "letterbox"}),
        "uint8": ((1, 9, 7, 3), {"crop": (-4, 2, 30, 30)}),
        "int8": ((1, 8, 8, 1), {"scale": 0.01, "zero_point": -20}),
    }
    paths = [tmp_path / f"{dtype}.onnx" for dtype in kinds]
    for path, (dtype, (shape, _)) in zip(paths, kinds.items(), strict=True):
        path.write_bytes(small_models.identity(shape, np.dtype(dtype).type))
    with serve(paths[0], socket_path, *paths[1:]), tempfile.TemporaryFile() as unsealed:
        unsealed.truncate(1 << 14)
        images = [random_image(0), random_image(1, berth.Memory.from_fd(unsealed))]
        for dtype, (shape, options) in kinds.items():
            client, wanted = berth.connect(socket_path, model=dtype), np.empty(shape, dtype)
            for image in images:
                placement = image.to_tensor(wanted, **options)
                assert client.image("x", image, **options) == placement
                client.submit()
                np.testing.assert_array_equal(client.collect()["y"], wanted)
            room = client.frame("x", "nv12", 64, 48, pitch=80, **options)
            room.numpy()[:] = np.frombuffer(image.memory, np.uint8, room.nbytes, 256)
            assert (client.placement("x"), client.placement("x").crop) == (
                placement,
                placement.crop,
            )
            client.submit()
            np.testing.assert_array_equal(client.collect()["y"], wanted)
        with pytest.raises(berth.FailedError, match='no model "b"; it has float32, float16, uint8'):
            berth.connect(socket_path, model="b")


def test_a_relative_path_outlasts_a_change_of_folder(save, socket_path, monkeypatch):
    with serve(save(small_models.identity([4])), socket_path):
        monkeypatch.chdir(Path(socket_path).parent)
        client = berth.connect(Path(socket_path).name)
        monkeypatch.chdir("/")
        tensor = berth.Memory.create(16).tensor([4])
        tensor.numpy()[:] = 7
        client.tensor_at("x", tensor)
        client.submit()
        np.testing.assert_array_equal(client.collect()["y"], [7] * 4)


def test_an_image_is_read_where_it_lies_and_its_crops_make_a_batch(save, socket_path):
    boxes = np.array([(0, 0, 20, 20), (50, 30, 20, 30), (5.5, 6, 9, 9)])
    memory, wanted = berth.Memory.create(1 << 14), np.empty((3, 3, 8, 8), np.float32)
    with serve(save(small_models.identity(["n", 3, 8, 8])), socket_path):
        client = berth.connect(socket_path)
        placements = client.image("x", random_image(0, memory), crop=boxes, fit="letterbox")
        assert random_image(1, memory).to_tensor(wanted, crop=boxes, fit="letterbox") == placements
        client.submit()
        np.testing.assert_array_equal(client.collect()["y"], wanted)
        with pytest.raises(ValueError, match="from 1 to 4096 crops"):
            client.image("x", random_image(0), crop=[])
        tensor = memory.tensor(wanted.shape, offset=64)
        client.tensor_at("x", tensor)
        tensor.numpy()[:] = wanted + 1
        client.submit()
        np.testing.assert_array_equal(client.collect()["y"], wanted + 1)
        with pytest.raises(ValueError, match="dense tensor of float32"):
            client.tensor_at("x", memory.tensor(wanted.shape, "uint8"))


@pytest.mark.parametrize("kept", [False, True])
def test_any_number_of_memories_may_come_and_go(save, socket_path, kept):
    tensors = []
    with serve(save(small_models.doubling()), socket_path) as server:
        client = berth.connect(socket_path)
        for value in [*range(70), *range(3)]:
            tensors.append(berth.Memory.create(1024).tensor((1, 256)))
            tensor = tensors[value] if kept else tensors.pop()
            tensor.numpy()[:] = value
            client.tensor_at("x", tensor)
            client.submit()
            assert collect(client)[1] == value
        mappings = Path(f"/proc/{server.pid}/maps").read_text().count("berth-memory")
        assert mappings <= 1 + (64 if kept else 2)


def test_a_cancelled_request_is_neither_run_nor_collected(save, socket_path):
    with serve(save(small_models.doubling()), socket_path) as server:
        client = berth.connect(socket_path, slots=3)
        with paused(server):
            assert [submit(client, value) for value in (10, 20, 30)] == [1, 2, 3]
            client.cancel(1)
            client.cancel(3)
            assert (client.pending, client.is_pending(1), client.is_pending(2)) == (1, False, True)
            with pytest.raises(TimeoutError, match="a cancelled request still has the slot"):
                client.acquire(0)
            with pytest.raises(ValueError, match="request 3 is not pending"):
                client.cancel(3)
        submit(client, 40)
        assert [collect(client), collect(client)] == [(2, 20), (4, 40)]
        with paused(server), pytest.raises(TimeoutError):
            client.run(rows(1, 5), timeout=0.01)
        client.cancel()
        assert client.run(rows(1, 6))["y"][0, 0] == 12
        (model,) = status(socket_path)["models"]
    assert model["cancelled_requests"] in (2, 3)
    assert model["requests"] + model["cancelled_requests"] == 6


def test_only_the_newest_frame_waits_its_turn(save, socket_path):
    with serve(save(small_models.doubling()), socket_path) as server:
        client = berth.connect(socket_path, newest=True)
        with paused(server):
            for value in range(1, 101):
                submit(client, value)
            assert [n for n in range(1, 101) if client.is_pending(n)] == [1, 100]
            # Half a frame must not go out in place of the whole one that it overwrites.
            room = client.tensor("x", (1, 256)).numpy()
            room[:, :128] = 101
        assert collect(client) == (1, 1)
        assert client.pending == 0
        room[:, 128:] = 101
        client.submit()
        assert collect(client) == (101, 101)

        rng, seen = np.random.default_rng(0), [101]
        for value in range(102, 3000):
            submit(client, value)
            if rng.random() < 0.1:
                number, result = collect(client)
                assert seen[-1] < number == result
                seen.append(number)
        while client.pending:
            seen.append(collect(client)[1])
        assert seen[-1] == value


def test_requests_outlast_their_server(save, socket_path):
    path, tensor = save(small_models.doubling()), berth.Memory.create(1024).tensor((1, 256))
    with serve(path, socket_path) as server:
        client = berth.connect(socket_path, slots=3, reconnect=True)
        submit(client, 1)
        assert collect(client) == (1, 1)
        with paused(server):
            submit(client, 2)
            kill(server)
    tensor.numpy()[:] = 3
    client.tensor_at("x", tensor)
    client.submit()
    room = client.tensor("x", (1, 256)).numpy()
    with pytest.raises(TimeoutError, match="no server is listening"):
        client.collect(0)
    assert client.fileno() == -1
    with serve(path, socket_path):
        assert [collect(client), collect(client)] == [(2, 2), (3, 3)]
        room[:] = 4
        client.submit()
        assert collect(client) == (4, 4)
    with serve(path, socket_path):
        client.tensor_at("x", tensor)
        client.submit()
        assert collect(client) == (5, 3)
    with serve(save(small_models.non_zero()), socket_path):
        submit(client, 6)
        with pytest.raises(ConnectionError, match="other inputs or outputs"):
            client.collect()


def test_a_request_that_outlasts_three_servers_is_given_up(save, socket_path):
    path = save(small_models.slow())
    with serve(path, socket_path) as server:
        client = berth.connect(socket_path, reconnect=True)
        kill(server)
    # Some seconds of work.
    client.tensor("x", (30000, 256))
    client.submit()
    submit(client, 2)

    def is_back():
        with pytest.raises(TimeoutError):
            client.collect(0)
        return client.fileno() >= 0

    for _ in range(2):
        with serve(path, socket_path, "-t", "1") as server:
            assert eventually(is_back)
            kill(server)
    with serve(path, socket_path):
        with pytest.raises(berth.FailedError, match="3 servers in a row ended"):
            client.collect(30)
        assert collect(client) == (2, 1)


def test_clients_are_awaited_in_asyncio(save, socket_path):
    path = save(small_models.doubling())

    async def main():
        with serve(path, socket_path) as server:
            clients = [berth.connect(socket_path, slots=1, reconnect=True) for _ in range(2)]
            results = await asyncio.gather(
                *(clients[n % 2].run_async(rows(1, n)) for n in range(8))
            )
            assert [result["y"][0, 0] for result in results] == list(range(0, 16, 2))
            with paused(server):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(clients[0].run_async(rows(1, 100)), 0.01)
                waiting = asyncio.create_task(clients[0].run_async(rows(1, 7)))
                await asyncio.sleep(0.01)
                kill(server)
        await asyncio.sleep(0.01)
        with serve(path, socket_path):
            assert (await asyncio.wait_for(waiting, 30))["y"][0, 0] == 14

    asyncio.run(main())
