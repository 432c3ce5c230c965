"""Read the files that PyTorch wrote before version 1.6, among them the published FFDNet.

PyTorch now reads these only in a way that can run code. Such a file is a row of pickles: three of
a header, the table of tensors, and the names of their storages. The storages' bytes follow.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_TYPES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8", "LongStorage": "<i8"}


class _Window(NamedTuple):
    """Where a tensor lies in its storage."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Inert(pickle.Unpickler):
    """Builds tables and windows, and can reach no other class or function."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.types: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *given: _Window(*given[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda window, *_: window
            case "torch" | "torch.cuda", _ if name in _TYPES:
                return _TYPES[name]
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")

    def persistent_load(self, reference: Any) -> Any:
        _, kind, name, _, _, part = reference
        if part is not None or kind not in _TYPES.values():
            raise pickle.UnpicklingError("it holds a storage of an unknown kind")
        self.types[name] = kind
        return name


def is_early(content: bytes) -> bool:
    return content.startswith(_MAGIC)


def early_tensors(file: IO[bytes]) -> dict[str, Tensor | None]:
    """The file's table, with None for whatever is not a tensor."""
    for _ in range(3):
        _Inert(file).load()
    reader, storages = _Inert(file), {}
    table = reader.load()
    for name in _Inert(file).load():
        kind, count = np.dtype(reader.types[name]), int.from_bytes(file.read(8), "little")
        storages[name] = torch.tensor(np.frombuffer(file.read(count * kind.itemsize), kind, count))

    def tensor(window: _Window) -> Tensor:
        values = storages[window.storage].as_strided(window.shape, window.strides, window.offset)
        if values.numel() > storages[window.storage].numel():
            raise pickle.UnpicklingError("a tensor is larger than its storage")
        return values

    return {k: tensor(v) if isinstance(v, _Window) else None for k, v in table.items()}
