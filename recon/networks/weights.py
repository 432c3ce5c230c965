"""Read and write weights files. No format that is read can run code."""

import hashlib
import io
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from snapcube.cubes.errors import InputError, about, reading, size_text
from snapcube.cubes.io.paths import note_read
from snapcube.cubes.io.write import staged
from snapcube.recon.networks.early_format import early_tensors, is_early

BUNDLED = Path(__file__).parents[1] / "weights"

Weights = Mapping[str, Tensor]


def bundled(model: str) -> Path:
    return BUNDLED / f"{model}.safetensors"


def load_network[AnyNetwork: nn.Module](
    build: Callable[[Weights], AnyNetwork], path: Path
) -> AnyNetwork:
    """A new network with the file's weights. ``build`` makes one of the size that they imply."""
    state = _read(path)
    with about(path):
        try:
            with torch.device("meta"):  # which draws nothing from the host's random numbers
                network = build(state)
        except (KeyError, IndexError, ValueError) as error:
            raise _mismatch(f"it begins with '{next(iter(state))}'") from error
        wanted = network.state_dict()
        for name in sorted(wanted.keys() | state.keys()):
            found, due = (
                size_text(s[name].shape) if name in s else "absent" for s in (state, wanted)
            )
            if found != due:
                raise _mismatch(f"'{name}' is {found}, and should be {due}")
    network.float().to_empty(device="cpu").load_state_dict(state)
    return network


def trained[AnyNetwork: nn.Module](
    build: Callable[[Weights], AnyNetwork], path: Path, device: torch.device
) -> AnyNetwork:
    """The network ready for inference. It is shared, and read again only if its file changes."""
    note_read(path)
    network: AnyNetwork = _frozen(build, path, device, _stamp(path))  # type: ignore[assignment]
    return network


def file_digest(path: Path) -> str:
    return _digest(path, _stamp(path))


def on_device[AnyNetwork: nn.Module](network: AnyNetwork, device: torch.device) -> AnyNetwork:
    """Convolutions are fastest with their channels last in memory."""
    for layer in network.to(device).modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)
    return network


def save_network(network: nn.Module, path: Path, record: dict[str, str]) -> None:
    """Store the weights at half precision, with a record of how they were made."""
    state = {name: value.cpu().half().contiguous() for name, value in network.state_dict().items()}
    with staged(path) as scratch:
        scratch.write_bytes(save(state, metadata=record))  # its own writer would set mode 0600


def _stamp(path: Path) -> object:
    """What changes when the file does."""
    status = path.stat() if path.exists() else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=32)
def _digest(path: Path, _stamp: object) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@lru_cache(maxsize=8)
def _frozen(
    build: Callable[[Weights], nn.Module], path: Path, device: torch.device, _stamp: object
) -> nn.Module:
    return on_device(load_network(build, path).requires_grad_(False).eval(), device)


def _read(path: Path) -> Weights:
    if not path.is_file():
        raise InputError(f"{path}: no such weights file. Check the path.")
    note_read(path)
    with reading(path, "a weights file of plain tensors"):
        content = path.read_bytes()
        if path.suffix.lower() == ".safetensors":
            state: Any = load(content)
        elif is_early(content):
            state = early_tensors(io.BytesIO(content))
        else:
            state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        tensors = isinstance(state, dict) and all(torch.is_tensor(v) for v in state.values())
        if not state or not tensors:
            raise InputError("is not a table of named tensors. Save the network's state_dict().")
        if not all(value.isfinite().all() for value in state.values()):
            raise InputError("holds NaN or infinite weights. Train or fetch it again.")
        return {name.removeprefix("module."): value for name, value in state.items()}


def _mismatch(detail: str) -> InputError:
    return InputError(
        f"holds the weights of another network ({detail}). Give a file made for this model."
    )
