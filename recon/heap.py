"""Ask glibc to hand back free memory. Under any other allocator this does nothing."""

import ctypes
import sys

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_LARGE = 300_000  # pixels. Below it, faulting memory in again would cost more than it is worth.


def release_blocks(pixels: int) -> None:
    """Hand back what is kept. The next step asks for other sizes, which would pile on top."""
    if _TRIM and pixels > _LARGE:
        _TRIM(0)
