"""`berth.run` on a dma-buf, for which a memfd stands in."""

import os
import subprocess
import sys

import small_models

# A file of 2048 bytes is a dma-buf. A start writes 1 to its first float, and an end to its last.
STANDIN = """
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/syscall.h>
#include <unistd.h>

int fstatfs(int fd, long *facts) {
    int result = syscall(SYS_fstatfs, fd, facts);
    if (result == 0 && facts[0] == TMPFS_MAGIC && lseek(fd, 0, SEEK_END) == 2048)
        facts[0] = DMA_BUF_MAGIC;
    return result;
}
int fstatfs64(int fd, long *facts) { return fstatfs(fd, facts); }

int ioctl(int fd, unsigned long request, struct dma_buf_sync *sync) {
    if (request != DMA_BUF_IOCTL_SYNC)
        return syscall(SYS_ioctl, fd, request, sync);
    return pwrite(fd, &(float){1}, 4, sync->flags & DMA_BUF_SYNC_END ? 2044 : 0) != 4;
}
"""

PROGRAM = """
import os, sys
import onnxruntime_ep_berth as berth

for device, queued in ("cpu", False), ("cpu-stream", False), ("cpu-stream", True):
    fd = os.memfd_create("frame")
    os.ftruncate(fd, 2048)
    memory = berth.Memory.from_fd(fd, 2048, device, handle_type="dma-buf")
    x, y = memory.tensor((1, 256)), memory.tensor((1, 256), offset=1024)
    stream = berth.Stream.create(device) if queued else None
    berth.run(berth.session(sys.argv[1], device), {"x": x}, {"y": y}, stream=stream)
    if stream:
        stream.synchronize()
    print(y.numpy()[0, 0], y.numpy()[0, -1])
"""


def test_a_run_lies_between_the_sync_calls(save, tmp_path):
    library = tmp_path / "standin.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=STANDIN, text=True, check=True)
    environment = os.environ | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}
    command = [sys.executable, "-c", PROGRAM, save(small_models.with_fallback())]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed.splitlines() == ["2.0 1.0"] * 3
