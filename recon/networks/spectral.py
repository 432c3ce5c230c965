"""An unfolded network that refines a spectral cube, for any number of bands.

It sees and corrects only the cube's first cosine coefficients along the spectrum, so nothing in it
is tied to a band count. What lies outside their span stays as the model-based estimate had it.
Between its stages come exact data steps.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.networks.execution import in_pieces, layer_type, reduced_precision
from snapcube.recon.networks.layers import LEAK, bent, joined, see_detail, start_layers
from snapcube.recon.networks.refinement import Refinement
from snapcube.recon.networks.weights import Weights
from snapcube.sim.operators.linalg import Map
from snapcube.sim.runtime import release_blocks

SPECTRA = 8
MOST_BANDS = 64  # in training
_SIZES = torch.tensor([1, 0.7, 0.5, 0.35, 0.25, 0.18, 0.14, 0.11]).float()  # of their errors
_WIDTHS = (48, 64, 96)  # channels at a half, a quarter and an eighth of the resolution
_FACTS = 8
_PIXELS_A_CALL, _REACH = 512 * 512, 48


class _Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(width, width, 3, padding=1),
            nn.LeakyReLU(LEAK, inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
        )

    def forward(self, input: Tensor) -> Tensor:
        return joined(input, self[2](self[1](self[0](input))))


class _Stage(nn.Module):
    """A U-Net. Its input is the maps, followed by what the stage before it remembered."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = _WIDTHS
        self.enter = nn.Conv2d(8 * SPECTRA, fine, 3, padding=1)
        self.facts = nn.Linear(_FACTS, fine)
        self.down = nn.ModuleList([nn.Conv2d(fine, middle, 2, 2), nn.Conv2d(middle, coarse, 2, 2)])
        self.up = nn.ModuleList(
            [nn.ConvTranspose2d(coarse, middle, 2, 2), nn.ConvTranspose2d(middle, fine, 2, 2)]
        )
        self.blocks = nn.ModuleList(_Block(width) for width in (middle, coarse, middle, fine))
        self.leave = nn.Sequential(nn.Conv2d(fine, 4 * SPECTRA + 2, 1))

    def forward(self, facts: Tensor, maps: Tensor, memory: Tensor) -> Tensor:
        with reduced_precision(maps.device):
            fine = bent(self.enter(maps).add_(self.facts(facts)[..., None, None]).add_(memory))
            middle = self.blocks[0](self.down[0](fine))
            coarse = self.blocks[1](self.down[1](middle))
            middle = self.blocks[2](self.up[0](coarse).add_(middle))
            return self.blocks[3](self.up[1](middle).add_(fine))  # type: ignore[no-any-return]


class SpectralNetwork(nn.Module):
    spectra, is_general = 8, False

    def __init__(self, stages: int = 5) -> None:
        super().__init__()
        self.stages = nn.ModuleList(_Stage() for _ in range(stages))
        self.gate = nn.Sequential(nn.Conv2d(_WIDTHS[0], 4, 1))  # the last data step's share

    @classmethod
    def untrained(cls) -> SpectralNetwork:
        network = cls()
        start_layers(network)
        for stage in network.stages:
            see_detail(stage.get_submodule("enter"), 4, gain=4)
            stage.get_parameter("facts.weight").data.mul_(0.2)
            stage.get_parameter("up.1.weight").data.mul_(0.5)
        return network

    @classmethod
    def sized_for(cls, state: Weights) -> SpectralNetwork:
        return cls(sum(name.endswith(".facts.bias") for name in state) or 1)

    def forward(self, captures: Sequence[Refinement[Map]]) -> Tensor:
        """The change to each capture's coefficients, ``(capture, SPECTRA, y, x)``."""
        start, facts, openness, gains = (
            torch.cat([getattr(c, n) for c in captures])
            for n in ("start", "facts", "openness", "gains")
        )
        gains, facts = gains[..., None, None], facts[:, :8]
        rows, columns = start.shape[-2:]

        def data_step(change: Tensor) -> Tensor:
            parts = (start + change).chunk(len(captures))
            return torch.cat([c.data_step(x) for c, x in zip(captures, parts, strict=True)])

        # The start fits the data, so the first stage is shown what smoothing it would upset.
        blur = _box(start[:, :1]) - start[:, :1]
        step = data_step(functional.pad(blur, (0, 0, 0, 0, 0, SPECTRA - 1)))
        change = torch.zeros_like(start)
        memory = start.new_zeros(len(start), 1, -(-rows // 8) * 4, -(-columns // 8) * 4)
        for index, stage in enumerate(self.stages):
            change = change + step if index else change
            evidence = functional.softsign(step * gains)
            maps = _packed([2 * (start + change), evidence[:, :-1], 0.5 * openness])
            near = _box(functional.avg_pool2d(evidence[:, 1:], 2, ceil_mode=True))
            del evidence, step
            memory = in_pieces(
                partial(stage, facts), (maps, 0.5 * memory), _PIXELS_A_CALL // 4, _REACH // 2
            )
            del maps
            release_blocks(rows * columns)
            change = _corrected(change, _read_out(stage.get_submodule("leave"), memory), near)
            step = data_step(change)
        gate = functional.pixel_shuffle(_read_out(self.gate, memory), 2)[..., :rows, :columns]
        return torch.addcmul(change, (2 * gate + 1).sigmoid(), step)


def _packed(maps: list[Tensor]) -> Tensor:
    """At half resolution, in whole cells of the coarsest level, and at the layers' precision."""
    rows, columns = maps[0].shape[-2:]
    stack = torch.cat([each.to(layer_type(each.device)) for each in maps], 1)
    stack = functional.pad(stack, (0, -columns % 8, 0, -rows % 8), mode="replicate")
    return functional.pixel_unshuffle(stack.contiguous(memory_format=torch.channels_last), 2)


def _read_out(layer: nn.Module, memory: Tensor) -> Tensor:
    with reduced_precision(memory.device):
        return layer(memory).contiguous().float()  # type: ignore[no-any-return]


def _corrected(change: Tensor, outputs: Tensor, near: Tensor) -> Tensor:
    """Evidence of colour is faint at a pixel but plain over an area, so its means are added too."""
    rows, columns = change.shape[-2:]
    direct = functional.pixel_shuffle(outputs[:, :-2], 2)[..., :rows, :columns]
    change = torch.add(change, direct, alpha=0.03)
    trust = 1 + outputs[:, -2:, : near.shape[2], : near.shape[3]]
    colour = 0.05 * trust[:, :1] * near + 0.1 * trust[:, 1:] * _box(_box(near))
    colour = functional.interpolate(colour, scale_factor=2, mode="bilinear")
    change[:, 1:] += colour[..., :rows, :columns]
    return change


def _box(maps: Tensor) -> Tensor:
    taps = maps.new_full((maps.shape[1], 1, 3, 3), 1 / 9)
    wide = functional.pad(maps, [1] * 4, mode="replicate")
    return functional.conv2d(wide, taps, groups=maps.shape[1])
