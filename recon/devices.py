"""Choose the torch device."""

import itertools
import threading

import torch

from snapcube.cubes.errors import InputError

_CAPTURES_A_GPU = 4
_TURNS, _THREAD = itertools.count(), threading.local()


def most_threads(device: torch.device) -> int | None:
    """Each GPU that the name stands for has one worker, with a thread for each capture."""
    if device.type == "cpu":
        return None
    return _CAPTURES_A_GPU * (torch.cuda.device_count() if device == torch.device("cuda") else 1)


def this_threads(device: torch.device) -> torch.device:
    """Worker threads take the GPUs in turn, unless one was named."""
    if device != torch.device("cuda") or threading.current_thread() is threading.main_thread():
        return device
    if not hasattr(_THREAD, "turn"):
        _THREAD.turn = next(_TURNS)
    return torch.device("cuda", _THREAD.turn % torch.cuda.device_count())


def find_device(name: str | torch.device) -> torch.device:
    """The device called ``name``, once it has been seen to work."""
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"the device '{name}' is not available ({cause}). Use 'cpu', or install a build of "
            "torch that supports it."
        ) from error
    return device
