"""Networks that denoise a grey picture, given its level of noise: FFDNet, LISTA and ACSC."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.networks.execution import layer_type, reduced_precision
from snapcube.recon.networks.layers import see_detail, start_layers
from snapcube.recon.networks.weights import Weights

MOST_CHANGE = 5  # sigmas. Unbounded, small errors at a low sigma build up inside a solver.
_BLUR = 15  # ACSC codes what a mean over this many pixels each way leaves


class FFDNet(nn.Module):
    """A grey denoiser. Layers are named as in the published weights, which load as they are.

    The published network predicts the picture. One that is ``residual`` predicts a correction,
    which trains faster and loses nothing in bfloat16.
    """

    def __init__(self, depth: int = 12, width: int = 64, residual: bool = True) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in (5, *[width] * (depth - 2)):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(inplace=True)]
        self.model = nn.Sequential(*layers, nn.Conv2d(width, 4, 3, padding=1))
        self.reach = 2 * depth  # pixels over which an input can change the output
        self.residual = residual
        if residual:
            self.register_buffer("predicts_correction", torch.ones(1))

    @classmethod
    @torch.no_grad()
    def untrained(cls) -> FFDNet:
        network = cls()
        start_layers(network)
        see_detail(network.model[0], 4, gain=6)
        for layer in list(network.model)[2:-1:2]:  # near the identity, since there are no skips
            weight = layer.get_parameter("weight").mul_(0.2)
            weight[:, :, 1, 1] += 0.9 * torch.eye(len(weight))
        return network

    @classmethod
    def sized_for(cls, state: Weights) -> FFDNet:
        depth = sum(name.endswith(".weight") for name in state)
        return cls(depth, len(state["model.0.weight"]), "predicts_correction" in state)

    def forward(self, images: Tensor, sigma: Tensor) -> Tensor:
        """Denoise ``(n, 1, y, x)`` in about [0, 1]. ``sigma`` broadcasts to that shape."""
        rows, columns = images.shape[-2:]
        both = torch.cat([images, sigma.expand_as(images)], 1)
        both = functional.pad(both, (0, columns % 2, 0, rows % 2), mode="replicate")
        phases = functional.pixel_unshuffle(both[:, :1], 2)
        level = functional.avg_pool2d(both[:, 1:], 2)
        inputs = torch.cat([phases - 0.5, 4 * level] if self.residual else [phases, level], 1)
        with reduced_precision(images.device, self.residual):
            outputs = self.model(inputs.contiguous(memory_format=torch.channels_last))
        outputs = phases + level * outputs if self.residual else outputs
        return functional.pixel_shuffle(outputs, 2)[..., :rows, :columns]


class Unrolled(nn.Module):
    """``z <- shrink(z + E_k (x - D_k z))``, with the last D as the dictionary of the result."""

    def __init__(self, atoms: int, side: int, steps: int) -> None:
        super().__init__()
        overlap = self.overlap(atoms, side)
        start = torch.randn(atoms, 1, side, side)
        start = functional.normalize(start.flatten(1)).view_as(start) / overlap**0.5
        self.encoders = nn.Parameter(start[:, 0].repeat(steps, 1, 1, 1))
        self.decoders = nn.Parameter(self.encoders.detach().clone())  # the transpose, at first
        self.thresholds = nn.Parameter(torch.full((steps, atoms), 0.1 / overlap**0.5))

    @classmethod
    def sized_for(cls, state: Weights) -> Self:
        steps, atoms, side, _ = state["encoders"].shape
        return cls(atoms, side, steps)

    @staticmethod
    def overlap(atoms: int, side: int) -> float:
        """About the largest eigenvalue of D'D, for random atoms."""
        raise NotImplementedError

    @property
    def atoms(self) -> Tensor:
        return self.decoders[-1, :, None]

    def unrolled(
        self,
        signals: Tensor,
        sigma: Tensor,
        encode: Callable[[Tensor, Tensor], Tensor],
        decode: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        """Atoms count along the second axis of the codes, against which sigma broadcasts."""
        codes, fitted = None, torch.zeros_like(signals)
        for encoder, decoder, level in zip(
            self.encoders, self.decoders, self.thresholds, strict=True
        ):
            step = encode(signals - fitted, encoder)
            codes = step if codes is None else step.add_(codes)
            bound = (4 * level.abs().view(-1, *[1] * (signals.ndim - 2)) * sigma).to(codes)
            with torch.no_grad():
                shrunk = codes - codes.clamp(-bound, bound)
            if codes.requires_grad:  # the same, in a form whose gradient is several times as fast
                shrunk = shrunk.sign_() * (shrunk * codes + bound.neg())
            codes = shrunk
            fitted = decode(codes, decoder)
        return fitted


class Lista(Unrolled):
    @staticmethod
    def overlap(atoms: int, side: int) -> float:
        return float((1 + atoms**0.5 / side) ** 2)

    def forward(self, patches: Tensor, sigma: Tensor) -> Tensor:
        """Denoise ``(n, value)`` patches of zero mean. ``sigma`` is ``(n, 1)``."""
        return self.unrolled(
            patches, sigma, lambda x, e: x @ e.flatten(1).T, lambda z, d: z @ d.flatten(1)
        )


class Acsc(Unrolled):
    """The codes lie on every second pixel, which allows four times the steps in the same time."""

    def __init__(self, atoms: int, side: int, steps: int) -> None:
        super().__init__(atoms, side, steps)
        self.register_buffer("stride", torch.full((1,), 2.0))
        self.reach = 4 * side + _BLUR // 2  # beyond which little changes

    @staticmethod
    def overlap(atoms: int, side: int) -> float:
        return atoms / 2

    def forward(self, images: Tensor, sigma: Tensor) -> Tensor:
        """Denoise ``(n, 1, y, x)``. The four pixels of each 2 x 2 cell become channels."""
        rows, columns = images.shape[-2:]
        side, kind = self.encoders.shape[-1], layer_type(images.device)
        rim = (side + 1) // 2 * 2 - 2
        sides = (rim, rim + columns % 2, rim, rim + rows % 2)
        wide = functional.pad(
            images, sides, "reflect" if min(rows, columns) > side else "replicate"
        )
        smooth = wide
        for size in ((_BLUR, 1), (1, _BLUR)):
            halves = [length // 2 for length in size]
            taps = wide.new_ones(1, 1, *size) / _BLUR
            smooth = functional.pad(smooth, [halves[1]] * 2 + [halves[0]] * 2, "replicate")
            smooth = functional.conv2d(smooth, taps)
        limit = MOST_CHANGE * sigma
        if sigma[0].numel() > 1 and sigma.stride(-1):
            sigma = functional.pad(sigma.expand_as(images), sides, "replicate")
            sigma = functional.avg_pool2d(sigma, rim + 2, 2)
        else:
            sigma = sigma[..., :1, :1]

        def cells(values: Tensor) -> Tensor:
            values = functional.pixel_unshuffle(values, 2).to(kind)
            return values.contiguous(memory_format=torch.channels_last)

        def kernels(filters: Tensor) -> Tensor:
            return cells(functional.pad(filters[:, None], (0, side % 2) * 2))

        detail = self.unrolled(
            cells(wide - smooth),
            sigma,
            lambda x, e: functional.conv2d(x, kernels(e)),
            lambda z, d: functional.conv_transpose2d(z, kernels(d)),
        )
        clean = smooth + functional.pixel_shuffle(detail.float(), 2)
        clean = clean[..., rim : rim + rows, rim : rim + columns]
        return clean if self.training else clean.clamp(images - limit, images + limit)
