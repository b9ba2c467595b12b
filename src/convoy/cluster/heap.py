"""Makes glibc keep freed memory for the next tensor.

By default it gives large blocks back to the system, and each minibatch then pays for the page faults of new ones.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of malloc.h
MOST_KEPT, LARGEST_FROM_THE_HEAP = 2**28, 2**25  # bytes; the second is glibc's limit


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, MOST_KEPT)
        mallopt(_MMAP_THRESHOLD, LARGEST_FROM_THE_HEAP)
