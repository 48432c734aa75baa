"""Measures the most that the disk can take, and says what file system it has."""

import mmap
import os
import time
from pathlib import Path

from harness import MIB, BenchError, Context

WRITE_BYTES = 16 * MIB


def ceiling(ctx: Context, seconds: float) -> float:
    """Bytes a second, for direct writes of 16 MiB that are each synced."""
    path = ctx.directory / "ceiling"
    try:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_DIRECT)
    except OSError as error:
        raise BenchError(f"cannot open {path} with O_DIRECT: {error}; give another --dir") from None
    try:
        with mmap.mmap(-1, WRITE_BYTES, flags=mmap.MAP_PRIVATE) as buffer:
            # Huge pages reach the device in fewer pieces, which can double the rate.
            buffer.madvise(mmap.MADV_HUGEPAGE)
            buffer.write(os.urandom(WRITE_BYTES))
            began, written = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - began) < seconds or not written:
                written += os.write(file, buffer)
                os.fdatasync(file)
            return written / elapsed
    finally:
        os.close(file)
        path.unlink()


def evict(log: Path) -> None:
    """Drops a log's segments from the page cache."""
    for segment in log.glob("*.log"):
        with segment.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def file_system(ctx: Context) -> str:
    mount = ctx.run("findmnt", "-n", "-o", "FSTYPE,SOURCE,OPTIONS", "-T", ctx.directory)
    kind, source, options = mount.decode().splitlines()[-1].split()
    if kind != "ext4":
        return f"{kind} on {source} ({options})"
    device = os.path.basename(os.path.realpath(source))
    journals = os.listdir("/proc/fs/jbd2") if os.path.isdir("/proc/fs/jbd2") else []
    has_journal = any(name.startswith(f"{device}-") for name in journals)
    return f"ext4 with {'a' if has_journal else 'no'} journal on {source} ({options})"
