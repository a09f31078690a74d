"""Settings of the whole process. The command makes them; importing storyqa never does."""

import ctypes
import gc
import os
import platform


def tune_process() -> None:
    """Makes work on a CPU quicker and smaller. Call it before torch computes anything."""
    # Importing torch makes a million objects, which Python would search for cycles again and again.
    gc.set_threshold(200_000)
    # Packed batches all differ in shape, and oneDNN would keep code for 1,024 of them: 0.6 GB.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    # By default glibc hands each large tensor back to the kernel, to fault it in again at once.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, megabytes in ((trim_threshold, 1024), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)
