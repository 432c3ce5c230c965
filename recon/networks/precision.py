"""Reduced precision, on the processors that have instructions for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_ALLOWED = ContextVar("reduced precision", default=True)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def is_reducible() -> bool:
    """Whether layers may work in fewer bits than float32 has."""
    return _ALLOWED.get()


def layer_type(device: torch.device) -> torch.dtype:
    """The type in which layers work under ``reduced_precision``."""
    return torch.bfloat16 if _ALLOWED.get() and has_bfloat16(device) else torch.float32


def reduced_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """A block in which convolutions use bfloat16 if the device is faster that way.

    Its 8 bits suit a network that predicts a small correction, not one that predicts a picture.
    """
    enabled = wanted and layer_type(device) == torch.bfloat16
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled=enabled)


@contextmanager
def full_precision() -> Iterator[None]:
    """A block in which networks keep to float32, as derivatives by differences need."""
    token = _ALLOWED.set(False)
    try:
        yield
    finally:
        _ALLOWED.reset(token)
