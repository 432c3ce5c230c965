"""An unfolded network for video: one set of weights for any mask, size and number of frames.

Every layer is a convolution, over space or over time, so nothing is tied to a size. Each stage
corrects the video and says how uncertain each voxel still is. The data step then shares out each
pixel's residual among its frames by that uncertainty, as a Kalman update does.

A stage may also be aligned. It then sees how each frame's neighbours differ from it once their
motion is undone, and says how much of each difference to take.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.data import DataTerm
from snapcube.recon.networks.alignment import NEIGHBOURS, differences, motion_of
from snapcube.recon.networks.execution import layer_type, reduced_precision
from snapcube.recon.networks.int8 import convolved, suits_int8
from snapcube.recon.networks.layers import LEAK, bent, joined, see_detail, start_layers
from snapcube.recon.networks.weights import Weights
from snapcube.sim.operators.coded_sum import CodedSum

_FINE, _COARSE = 32, 64  # channels at a half and at a quarter of the resolution
_INPUTS, _OUTPUTS = 16, 8  # of a plain stage: four maps and two, each of 2 x 2 pixels
_ALIGNED = 4 * NEIGHBOURS  # what an aligned stage has more of both
_FIRST_ALIGNED = 2  # the estimates before this stage are too rough to show the motion
STAGES = 10
_DIMMEST = 0.1  # of the mean
_ROUNDS = 6


class _Block(nn.Sequential):
    """A residual block that looks across space, then time, then space."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(_COARSE, _COARSE, 3, padding=1),
            nn.Conv2d(_COARSE, _COARSE, (3, 1), padding=(1, 0)),
            nn.Conv2d(_COARSE, _COARSE, 3, padding=1),
        )

    def over(self, features: Tensor, frames: int, int8: bool) -> Tensor:
        space, time, back = self
        images, channels, rows, columns = features.shape
        # With channels last, (video, channel, frame, pixel) is a view of the same memory.
        spread = convolved(space, features, bend=False, int8=int8).permute(0, 2, 3, 1)
        spread = spread.reshape(-1, frames, rows * columns, channels).permute(0, 3, 1, 2)
        mixed = convolved(time, spread, bend=True, int8=int8).permute(0, 2, 3, 1)
        mixed = mixed.reshape(images, rows, columns, channels).permute(0, 3, 1, 2)
        return joined(features, convolved(back, mixed, bend=True, int8=int8))


class _Stage(nn.Module):
    def __init__(self, aligned: bool) -> None:
        super().__init__()
        self.aligned = aligned
        self.enter = nn.Conv2d(_INPUTS + aligned * _ALIGNED, _FINE, 3, padding=1)
        self.down = nn.Conv2d(_FINE, _COARSE, 2, stride=2)
        self.noise = nn.Parameter(torch.zeros(_COARSE, 1, 1))
        self.blocks = nn.ModuleList([_Block(), _Block()])
        self.up = nn.ConvTranspose2d(_COARSE, _FINE, 2, stride=2)
        self.leave = nn.Sequential(
            nn.Conv2d(_FINE, _FINE, 3, padding=1),
            nn.LeakyReLU(LEAK, inplace=True),
            nn.Conv2d(_FINE, _OUTPUTS + aligned * _ALIGNED, 1),
        )

    def forward(
        self, inputs: Tensor, memory: Tensor | None, noise: Tensor, frames: int, int8: bool
    ) -> tuple[Tensor, Tensor]:
        fine = bent(self.enter(inputs))
        coarse = self.down(fine).float() if int8 else self.down(fine)
        coarse = coarse.add_((noise * self.noise).to(coarse))
        if memory is not None:
            coarse = coarse.add_(memory)
        for block in self.blocks:
            coarse = block.over(coarse, frames, int8)  # type: ignore[operator]
        first, activation, last = self.leave
        fine = self.up(coarse).add_(fine)
        # At this resolution, the way to float32 and back would cost what int8 gains on bfloat16.
        fine = convolved(first, fine, bend=False, int8=int8 and fine.dtype == torch.float32)
        return last(activation(fine)), coarse


class VideoNetwork(nn.Module):
    """``aligned`` says of each stage whether it follows the motion."""

    def __init__(self, aligned: Sequence[bool]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(map(_Stage, aligned))

    @classmethod
    def untrained(cls, stages: int = STAGES) -> VideoNetwork:
        network = cls([index >= _FIRST_ALIGNED for index in range(stages)])
        start_layers(network)
        for stage in network.stages:
            see_detail(stage.get_submodule("enter"), 4, gain=4)
        return network

    @classmethod
    def sized_for(cls, state: Weights) -> VideoNetwork:
        stages = sum(name.endswith(".noise") for name in state) or 1
        return cls([state[f"stages.{n}.enter.weight"].shape[1] > _INPUTS for n in range(stages)])

    @torch.no_grad()
    def grown(self, stages: int) -> VideoNetwork:
        """A network of so many stages, aligned, in which this one's middle stages are repeated."""
        network, old = self.untrained(stages), len(self.stages)
        middle = (1 + index * max(old - 2, 0) // (stages - 2) for index in range(stages - 2))
        for stage, source in zip(network.stages, [0, *middle, old - 1], strict=True):
            known = self.stages[min(source, old - 1)].state_dict()
            for name, value in stage.state_dict().items():
                shared = tuple(
                    slice(min(n)) for n in zip(value.shape, known[name].shape, strict=True)
                )
                value.mul_(0.2)[shared] = known[name][shared]
        return network

    def forward(self, data: DataTerm[CodedSum]) -> Tensor:
        """The video. ``data`` may be a batch, and is scaled to about [0, 1]."""
        frames, rows, columns = data.operator.cube_shape
        unit = (2 * data.mean_gram / frames).sqrt().unsqueeze(-3)  # one for an even binary mask

        def padded(values: Tensor) -> Tensor:
            """Whole cells of 4 x 4 pixels. The pixels that are added count as unseen."""
            values = values.reshape(-1, *values.shape[-3:])
            return functional.pad(values, (0, -columns % 4, 0, -rows % 4))

        seen = data.seen.unsqueeze(-3) / unit
        codes = padded(data.operator.codes * seen)
        snapshot = padded(data.snapshot.unsqueeze(-3) * seen)
        # A network with no aligned stage keeps the arithmetic that it was released with.
        aligned = any(stage.aligned for stage in self.stages)
        # A flash or a flicker of the whole scene is moved into the codes, which leaves it steady.
        lights = frame_brightness(codes, snapshot) if aligned else codes.new_ones(())
        codes = codes * lights
        video = _blurred(snapshot) / (_blurred(codes.sum(1, keepdim=True)) + 1e-3)
        # From here on: (video, frame, pixel of a 2 x 2 cell, y / 2, x / 2), as the layers see it.
        codes, snapshot, video = (
            functional.pixel_unshuffle(v.unsqueeze(2), 2) for v in (codes, snapshot, video)
        )
        inverse = 8 / (codes.square().sum(1, keepdim=True) + 0.02 * frames)
        noise = 20 * torch.as_tensor(data.noise).to(codes).clamp(max=0.2).reshape(-1, 1)
        noise = noise.expand(len(codes), frames).reshape(-1, 1, 1, 1)
        video, residual = video.expand_as(codes), snapshot - (codes * video).sum(1, keepdim=True)
        int8 = aligned and suits_int8(self, video)
        memory = shifts = None
        for stage in self.stages:
            apart = video[:, :, :0]
            if stage.aligned:
                shifts = motion_of(functional.pixel_shuffle(video.detach(), 2)[:, :, 0], shifts)
                apart = differences(video, shifts)
            # This is the residual from before the last data step: it shows what that step did.
            maps = _inputs(video, codes, residual * inverse, apart)
            with reduced_precision(codes.device):
                outputs, memory = stage(maps, memory, noise, frames, int8)
            video, residual = _updated(video, codes, snapshot, apart, outputs)
        video = functional.pixel_shuffle(video, 2)[:, :, 0, :rows, :columns] * lights
        return video.reshape(*data.snapshot.shape[:-2], frames, rows, columns)


def _inputs(video: Tensor, codes: Tensor, step: Tensor, apart: Tensor) -> Tensor:
    kind = layer_type(codes.device)
    maps = [
        each.to(kind).expand_as(codes) for each in (2 * video - 1, codes - 0.5, step, step * codes)
    ]
    maps.append(6 * apart.to(kind))
    return torch.cat(maps, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)


def _updated(
    video: Tensor, codes: Tensor, snapshot: Tensor, apart: Tensor, outputs: Tensor
) -> tuple[Tensor, Tensor]:
    """The video after a stage's changes and the data step, and the residual between the two."""
    parts = outputs.contiguous().unflatten(0, video.shape[:2]).tensor_split([4, 8], 2)
    change, doubt, shares = (part.float() for part in parts)
    if apart.numel():  # unbounded shares would square a very bright spot at every stage
        for share, other in zip(shares.split(4, 2), apart.split(4, 2), strict=True):
            video = video.addcmul((share / 2).sigmoid_() - 0.5, other, value=2)
    video, spread = torch.add(video, change, alpha=0.1), doubt.clamp(-11, 6).exp_() * codes
    residual = snapshot - (codes * video).sum(1, keepdim=True)
    gain = residual / ((spread * codes).sum(1, keepdim=True) + 0.06)
    return torch.addcmul(video, spread, gain), residual


def _blurred(images: Tensor) -> Tensor:
    taps = images.new_tensor([0.01, 1, 4, 1, 0.01])
    return functional.conv2d(images, torch.outer(taps, taps)[None, None] / 36, padding=2)


@torch.no_grad()
def frame_brightness(codes: Tensor, snapshot: Tensor) -> Tensor:
    """``(video, frame, 1, 1)``: each frame's mean light, over that of all frames.

    ``codes`` is ``(video, frame, y, x)``, and ``snapshot`` has one frame. A snapshot's finest
    detail is mostly that of the codes, each times its frame's light, so a regression finds those.
    The spread of the lights is estimated with them (empirical Bayes), so that those of a steady
    scene stay near one.
    """
    level = snapshot.sum((1, 2, 3), keepdim=True) / (codes.sum((1, 2, 3), keepdim=True) + 1e-6)
    both = torch.cat([codes, snapshot / level.clamp(min=1e-4) - codes.sum(1, keepdim=True)], 1)
    details = [both.diff(dim=axis).flatten(2) for axis in (2, 3)]
    products = torch.stack([each @ each.mT for each in details]).sum(0).nan_to_num(0, 0, 0)
    strengths, modes = torch.linalg.eigh(products[:, :-1, :-1].cpu())
    strengths, seen = strengths.clamp(min=0), (modes.mT @ products[:, :-1, -1:].cpu())[..., 0]
    # What the lights leave unexplained. Neighbouring differences are not independent.
    explained = (seen.square() / (strengths + 1e-3)).sum(1, keepdim=True)
    noise = 4 * (products[:, -1:, -1].cpu() - explained).clamp(min=0) / codes[0, 0].numel() + 1e-4
    # A sliding mask's codes are much alike, and a slight error in them would pass for a flicker.
    # So the modes that are weaker than the mean are damped.
    damped = strengths.maximum(0.9 * strengths.mean(1, keepdim=True))
    spread = torch.ones_like(noise)
    for _ in range(_ROUNDS):
        changes = seen / (damped + noise / spread)
        known = (strengths / (damped + noise / spread)).sum(1, keepdim=True)
        spread = changes.square().sum(1, keepdim=True) / (known + 1e-6) + 1e-8
    lights: Tensor = (1 + modes @ changes[..., None]).clamp(min=_DIMMEST)
    return (lights / lights.mean(1, keepdim=True))[..., None].to(codes)
