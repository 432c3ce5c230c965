"""Two hints to glibc's allocator. Under any other they do nothing."""

import ctypes
import sys

import torch

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_LARGE = 300_000  # pixels. Below it, faulting memory in again would cost more than it is worth.


def reuse_blocks() -> None:
    """Once glibc has freed one block this large, it keeps smaller ones for reuse.

    Until then it hands each layer's memory back, and page faults take a tenth of a network's time.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def release_blocks(pixels: int) -> None:
    """Hand back what is kept. The next step asks for other sizes, which would pile on top."""
    if _TRIM and pixels > _LARGE:
        _TRIM(0)
