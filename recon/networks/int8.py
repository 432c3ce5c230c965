"""Convolutions in 8-bit integers, which x86 processors do two to four times as fast as in float32.

Weights have a scale for each output channel. The input gets its scale from its own range at each
call, so nothing is calibrated and nothing clips. oneDNN, which comes with torch, does the rest.
"""

from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from snapcube.recon.networks.execution import is_reducible
from snapcube.recon.networks.layers import LEAK, bent
from snapcube.sim.kernels.jit import Array, in_parallel, kernel, suits_kernels


class _Packed(NamedTuple):
    weights: Any
    scales: Tensor
    zeros: Tensor


_PACKED: WeakKeyDictionary[nn.Module, _Packed] = WeakKeyDictionary()


def suits_int8(network: nn.Module, values: Tensor) -> bool:
    """Whether this processor has them, and the network is only being run."""
    frozen = not next(network.parameters()).requires_grad
    return frozen and is_reducible() and suits_kernels(values) and _largest_weight() > 0


def convolved(layer: Any, features: Tensor, *, bend: bool, int8: bool) -> Tensor:
    """``layer(features)``, after the activation if ``bend``. In ``int8`` the result is float32."""
    if not int8:
        return layer(bent(features) if bend else features)  # type: ignore[no-any-return]
    values = features.float().permute(0, 2, 3, 1).contiguous()
    least, most = (float(each) for each in values.aminmax())
    if not most - least < np.inf:  # so that the divergence guard sees it
        return layer(features).float()  # type: ignore[no-any-return]
    slope = LEAK if bend else 1.0
    least = slope * min(least, 0)
    scale = max(max(most, 0) - least, 1e-20) / 254
    zero, counts = int(np.ceil(-least / scale)), np.empty(values.shape, np.uint8)
    numbers = np.array([slope, 1 / scale, zero], np.float32)
    given = values.numpy().reshape(-1), *numbers, counts.reshape(-1)
    in_parallel(_quantise, counts.size, counts.size, *given)
    if layer not in _PACKED:
        _PACKED[layer] = _packed(layer.weight, layer.padding, _largest_weight())
    inputs = torch.from_numpy(counts).permute(0, 3, 1, 2)
    return _convolve(inputs, scale, zero, _PACKED[layer], layer.bias, layer.padding)


def _packed(weight: Tensor, padding: tuple[int, ...], largest: int) -> _Packed:
    scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-20) / largest
    counts = (weight / scales[:, None, None, None]).round().to(torch.int8).contiguous()
    packed = torch.ops.onednn.qconv_prepack(
        counts, scales, 1.0, 0, [1, 1], padding, [1, 1], 1, None
    )
    return _Packed(packed, scales, torch.zeros(len(scales), dtype=torch.long))


def _convolve(
    counts: Tensor, scale: float, zero: int, packed: _Packed, bias: Tensor | None, padding: Any
) -> Tensor:
    shape = [1, 1], padding, [1, 1], 1
    output: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""
    return torch.ops.onednn.qconv2d_pointwise(counts, scale, zero, *packed, bias, *shape, *output)  # type: ignore[no-any-return]


@cache
def _largest_weight() -> int:
    """The largest weight whose sums come out exactly, or zero if torch cannot do them here.

    Processors without VNNI add pairs of products in 16 bits, which leaves the weights seven.
    """
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return 0
    counts = torch.full((1, 64, 4, 4), 255, dtype=torch.uint8).to(memory_format=torch.channels_last)
    weight = torch.ones(64, 64, 3, 3, dtype=torch.float32)
    for largest in (127, 63):
        try:
            sums = _convolve(counts, 1.0, 0, _packed(weight, (0, 0), largest), None, (0, 0))
        except AttributeError, RuntimeError:
            return 0
        if (sums / (255 * 64 * 9) - 1).abs().max() < 1e-4:
            return largest
    return 0


@kernel
def _quantise(
    values: Array, slope: float, gain: float, zero: float, counts: Array, start: int, stop: int
) -> None:
    given, out, offset = values[start:stop], counts[start:stop], zero + np.float32(0.5)
    for index in range(len(out)):
        out[index] = np.int32(max(given[index], slope * given[index]) * gain + offset)
