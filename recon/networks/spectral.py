"""An unfolded network that refines a spectral cube, for any number of bands.

Each stage is a U-Net on a few coefficients of the spectrum, and an exact data step follows it.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.networks.execution import in_pieces, layer_type, reduced_precision
from snapcube.recon.networks.layers import LEAK, bent, joined, see_detail, start_layers
from snapcube.recon.networks.refinement import FACTS, Refinement
from snapcube.recon.networks.weights import Weights
from snapcube.sim.operators.linalg import Map
from snapcube.sim.runtime import release_blocks

_PIXELS_A_CALL, _REACH = 512 * 512, 48


class Sizes(NamedTuple):
    """``width`` counts the channels at half the resolution. Coarser levels have more.

    A network that is not ``general`` is one of version 0.1. It is told fewer facts, has plain
    cosines for its basis, and can neither smooth colour directly nor keep its momentum.
    """

    stages: int = 7
    spectra: int = 12
    width: int = 48
    general: bool = True

    @property
    def facts(self) -> int:
        return FACTS if self.general else 8

    @property
    def gates(self) -> int:
        return 4 if self.general else 2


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

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        fine, middle, coarse = sizes.width, sizes.width // 12 * 16, 2 * sizes.width
        self.enter = nn.Conv2d(8 * sizes.spectra, fine, 3, padding=1)
        self.facts = nn.Linear(sizes.facts, fine)
        self.down = nn.ModuleList([nn.Conv2d(fine, middle, 2, 2), nn.Conv2d(middle, coarse, 2, 2)])
        self.up = nn.ModuleList(
            [nn.ConvTranspose2d(coarse, middle, 2, 2), nn.ConvTranspose2d(middle, fine, 2, 2)]
        )
        self.blocks = nn.ModuleList(_Block(width) for width in (middle, coarse, middle, fine))
        self.leave = nn.Sequential(nn.Conv2d(fine, 4 * sizes.spectra + sizes.gates, 1))

    def forward(self, facts: Tensor, maps: Tensor, memory: Tensor) -> Tensor:
        with reduced_precision(maps.device):
            fine = self.enter(maps).add_(self.facts(facts)[..., None, None])
            fine = bent(fine.add_(memory, alpha=0.5))
            middle = self.blocks[0](self.down[0](fine))
            coarse = self.blocks[1](self.down[1](middle))
            middle = self.blocks[2](self.up[0](coarse).add_(middle))
            return self.blocks[3](self.up[1](middle).add_(fine))  # type: ignore[no-any-return]


class SpectralNetwork(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.stages = nn.ModuleList(_Stage(sizes) for _ in range(sizes.stages))
        self.gate = nn.Sequential(nn.Conv2d(sizes.width, 4, 1))  # the last data step's share

    @classmethod
    def untrained(cls, sizes: Sizes) -> SpectralNetwork:
        network = cls(sizes)
        start_layers(network)
        for stage in network.stages:
            see_detail(stage.get_submodule("enter"), 4, gain=4)
            stage.get_parameter("facts.weight").data.mul_(0.2)
            stage.get_parameter("up.1.weight").data.mul_(0.5)
        return network

    @classmethod
    def sized_for(cls, state: Weights) -> SpectralNetwork:
        stages = sum(name.endswith(".facts.bias") for name in state)
        width, inputs = state["stages.0.enter.weight"].shape[:2]
        general = state["stages.0.facts.weight"].shape[1] == FACTS
        return cls(Sizes(stages, inputs // 8, width, general))

    @torch.no_grad()
    def grown(self, sizes: Sizes) -> SpectralNetwork:
        """A network that is at least as large in each way, and at first does about the same.

        Its middle stages are repeated. What is new feeds nothing that is old.
        """
        network, old = self.untrained(sizes), self.sizes
        shift = 4 * (sizes.spectra - old.spectra)
        # The inputs are coefficients, evidence and openness. The gates end the outputs.
        inputs, outputs = torch.arange(8 * old.spectra), torch.arange(4 * old.spectra + old.gates)
        inputs += shift * (inputs >= 4 * old.spectra) + shift * (inputs >= 8 * old.spectra - 4)
        outputs += shift * (outputs >= 4 * old.spectra)
        sources = torch.linspace(0, old.stages - 1, sizes.stages).round().long()
        sources[1:-1] = sources[1:-1].clamp(min(1, old.stages - 1), max(old.stages - 2, 0))
        _inherit(network.gate[0], self.gate[0])
        for stage, source in zip(network.stages, sources.tolist(), strict=True):
            for name, layer in stage.named_modules():
                if hasattr(layer, "weight"):
                    places = {"enter": (None, inputs), "leave.0": (outputs, None)}.get(name, ())
                    _inherit(layer, self.stages[source].get_submodule(name), *places)
        return network

    def forward(self, captures: Sequence[Refinement[Map]]) -> Tensor:
        """The change to each capture's coefficients, ``(capture, k, y, x)``."""
        start = torch.cat([each.start for each in captures])
        facts = torch.cat([each.facts for each in captures])[:, : self.sizes.facts]
        openness = torch.cat([0.5 * each.openness for each in captures])
        gains = torch.cat([each.gains for each in captures])[..., None, None]
        rows, columns = start.shape[-2:]

        def data_step(values: Tensor) -> Tensor:
            parts = zip(captures, values.chunk(len(captures)), strict=True)
            steps = [each.data_step(part) for each, part in parts]
            return torch.cat(steps) if len(steps) > 1 else steps[0]

        # The start fits the data, so the first stage is shown what smoothing it would upset.
        values, step = start, data_step(torch.cat([_box(start[:, :1]), start[:, 1:]], 1))
        memory = start.new_zeros(len(start), 1, -(-rows // 8) * 4, -(-columns // 8) * 4)
        drift = start.new_zeros(())
        for index, stage in enumerate(self.stages):
            values = values + step if index else values
            evidence = functional.softsign(step * gains)
            maps = _packed([2 * values, evidence[:, :-1], openness])
            near = _box(_halved(evidence)[:, 1:])
            del evidence, step
            memory = in_pieces(
                partial(stage, facts), (maps, memory), _PIXELS_A_CALL // 4, _REACH // 2
            )
            del maps
            release_blocks(rows * columns)
            outputs = _read_out(stage.get_submodule("leave"), memory)
            values, drift = _corrected(values, outputs, near, drift)
            step = data_step(values)
        gate = functional.pixel_shuffle(_read_out(self.gate, memory), 2)[..., :rows, :columns]
        return torch.addcmul(values - start, (2 * gate + 1).sigmoid(), step)


def _inherit(
    layer: nn.Module, source: nn.Module, outputs: Tensor | None = None, inputs: Tensor | None = None
) -> None:
    """Put the source's channels at these places in the layer, or else first."""
    weight, known = (each.get_parameter("weight").data for each in (layer, source))
    if isinstance(layer, nn.ConvTranspose2d):
        weight, known = weight.transpose(0, 1), known.transpose(0, 1)
    outputs = torch.arange(len(known)) if outputs is None else outputs
    inputs = torch.arange(known.shape[1]) if inputs is None else inputs
    weight[outputs] = 0
    weight[outputs[:, None], inputs] = known
    layer.get_parameter("bias")[outputs] = source.get_parameter("bias")


def _packed(maps: list[Tensor]) -> Tensor:
    """At half resolution, in whole cells of the coarsest level, and at the layers' precision."""
    rows, columns = maps[0].shape[-2:]
    stack = torch.cat([each.to(layer_type(each.device)) for each in maps], 1)
    if rows % 8 or columns % 8:
        stack = functional.pad(stack, (0, -columns % 8, 0, -rows % 8), mode="replicate")
    return functional.pixel_unshuffle(stack, 2).contiguous(memory_format=torch.channels_last)


def _read_out(layer: nn.Module, memory: Tensor) -> Tensor:
    with reduced_precision(memory.device):
        return layer(memory).contiguous().float()  # type: ignore[no-any-return]


def _corrected(
    values: Tensor, outputs: Tensor, near: Tensor, drift: Tensor
) -> tuple[Tensor, Tensor]:
    """The coefficients after a stage's changes, and the broad change of colour among those.

    Evidence of colour is faint at a pixel but plain over an area, so its means are added.
    """
    count, rows, columns = values.shape[1:]
    direct, gates = outputs.split([4 * count, outputs.shape[1] - 4 * count], 1)
    values = values.add(functional.pixel_shuffle(direct, 2)[..., :rows, :columns], alpha=0.03)
    fine, broad, *others = gates[..., : near.shape[2], : near.shape[3]].split(1, 1)
    colour = torch.addcmul((0.05 + 0.05 * fine) * near, 0.1 + 0.1 * broad, _box(_box(near)))
    if others:
        cells, (momentum, smoothing) = _halved(values)[:, 1:], others
        colour = colour.addcmul(momentum.tanh(), drift)
        colour = colour.addcmul(smoothing.tanh(), _box(cells) - cells)
    change = functional.pad(colour, (0, 0, 0, 0, 1, 0))
    change = functional.interpolate(change, scale_factor=2, mode="bilinear")
    return values + change[..., :rows, :columns], colour


def _halved(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 2, ceil_mode=True)


def _box(maps: Tensor) -> Tensor:
    taps = maps.new_full((maps.shape[1], 1, 3, 3), 1 / 9)
    wide = functional.pad(maps, [1] * 4, mode="replicate")
    return functional.conv2d(wide, taps, groups=maps.shape[1])
