"""Drawn video for training: moving cut-outs, and the events that high-speed cameras record."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.recon.training.captures import log_uniform, normal, one_of

Rng = np.random.Generator


def moving_layers(rng: Rng, texture: Callable[[int], Tensor], frames: int, side: int) -> Tensor:
    """A background and up to three cut-outs, each moving in its own way.

    ``texture`` gives a random ``(1, y, x)`` picture with the side that it is asked for.
    """
    speed = 0.0 if rng.random() < 0.3 else log_uniform(rng, 0.1, 4)
    scene = _moving(rng, texture(2 * side), frames, speed)[:, 0]
    for _ in range(one_of(rng, [0, 1, 1, 2, 2, 3])):
        cover = _blobs(rng, 2 * side, rng.uniform(7, 28), rng.uniform(0.2, 1))
        layer = torch.cat([texture(2 * side), cover[None]])
        layer = _moving(rng, layer, frames, log_uniform(rng, 0.3, 6))
        scene = scene.lerp(layer[:, 0], layer[:, 1].clamp(0, 1))
    return scene


def with_events(rng: Rng, scene: Tensor) -> Tensor:
    """One or two events, in front of the scene, of a dimmed or stilled copy, or of a blank."""
    frames, side, _ = scene.shape
    scene = scene[:1].expand_as(scene) if rng.random() < 0.3 else scene
    if rng.random() < 0.2:
        return _relit(rng, scene)
    dark = rng.random() < 0.75  # bright things on a dark ground, or shadows on a bright one
    if rng.random() < 0.35:
        scene = torch.full_like(scene, rng.random() ** 3 * 0.3 if dark else rng.uniform(0.5, 1))
    elif dark:
        scene = scene * log_uniform(rng, 0.1, 1)
    for _ in range(one_of(rng, [1, 1, 1, 2])):
        event = _EVENTS[rng.integers(len(_EVENTS))](rng, frames, side) * rng.uniform(0.4, 1.1)
        scene = scene + event if dark else scene * (1 - event.clamp(max=1))
    return scene


def _moving(rng: Rng, layer: Tensor, frames: int, speed: float) -> Tensor:
    """``(frame, channel, y, x)``: the middle of a layer that drifts, turns and bends."""
    side = layer.shape[-1] // 2
    time = (torch.arange(frames) - (frames - 1) / 2).view(-1, 1, 1, 1) / side
    grid = functional.affine_grid(0.5 * torch.eye(2, 3)[None], [1, 1, side, side], False)
    bend = functional.interpolate(normal(rng, 1, 2, 3, 3), side, mode="bicubic").permute(0, 2, 3, 1)
    velocity = 0.7 * normal(rng, 2) + rng.random() ** 2 * (grid @ normal(rng, 2, 2) + 0.4 * bend)
    path = velocity * time + normal(rng, 2) * time**2 * rng.uniform(0, side / 16)
    path = path + normal(rng, frames, 1, 1, 2) * 0.1 * rng.random() / side

    def sampled(offset: Tensor) -> Tensor:
        copies = layer.expand(frames, *layer.shape)
        return functional.grid_sample(copies, grid + speed * offset, "bicubic", "reflection", False)

    if speed > 1 and rng.random() < 0.4:  # motion blur
        return (sampled(path) + sampled(path + 0.4 * velocity / side)) / 2
    return sampled(path)


def _field(rng: Rng, side: int, grain_px: float) -> Tensor:
    """A smooth random picture with a spread of about one."""
    cells = int(side / grain_px) + 2
    return functional.interpolate(normal(rng, 1, 1, cells, cells), side, mode="bicubic")[0, 0]


def _blobs(rng: Rng, side: int, grain_px: float, level: float) -> Tensor:
    sharpness = grain_px * log_uniform(rng, 0.2, 2)
    return ((_field(rng, side, grain_px) - level) * sharpness).clamp(0, 1)


def _time_course(rng: Rng, frames: int) -> Tensor:
    """``(frame, 1, 1)`` in [0, 1]: a pulse, a step, a flicker, or switching at random."""
    time = torch.arange(frames) - float(rng.integers(frames))
    courses = [
        (time >= 0) * torch.exp(-time.abs() / log_uniform(rng, 0.1, 3)),
        (time * one_of(rng, [-1, 1]) >= 0).float(),
        0.5 + 0.5 * torch.cos(time * rng.uniform(0.5, np.pi)),
        torch.from_numpy(rng.random(frames) < rng.uniform(0.2, 0.7)).float(),
    ]
    return courses[rng.integers(len(courses))].view(-1, 1, 1)


def _relit(rng: Rng, scene: Tensor) -> Tensor:
    """The scene under a flash or a flickering lamp, which may light it unevenly."""
    frames, side, _ = scene.shape
    lamp = (1 + one_of(rng, [0, 0.4]) * _field(rng, side, side)).clamp(0, 1)
    ambient = log_uniform(rng, 0.03, 0.8)
    return scene.mul(ambient + (1 - ambient) * lamp * _time_course(rng, frames))


def _lights(rng: Rng, frames: int, side: int) -> Tensor:
    """Patches that blink, in up to three independent groups."""
    groups = [
        _time_course(rng, frames) * _blobs(rng, side, log_uniform(rng, 3, 20), rng.uniform(0.8, 2))
        for _ in range(rng.integers(1, 4))
    ]
    return torch.stack(groups).sum(0)


def _sparks(rng: Rng, frames: int, side: int) -> Tensor:
    """A few small patches, each lit for one frame or a little longer."""
    video = torch.zeros(frames, side, side)
    for _ in range(rng.integers(1, 4)):
        first, top, left = rng.integers((frames, side - 4, side - 4))
        rows, columns = (round(log_uniform(rng, 1.5, 10)) for _ in range(2))
        video[first : first + one_of(rng, [1, 1, 2]), top : top + rows, left : left + columns] = 1
    return video * log_uniform(rng, 1, 300)


def _particles(rng: Rng, frames: int, side: int) -> Tensor:
    """Specks that share a drift, scatter, and may accelerate."""
    count = int(side**2 * log_uniform(rng, 3e-4, 1.5e-2)) + 1
    time = (torch.arange(frames) - (frames - 1) / 2).view(-1, 1, 1)
    velocity = normal(rng, 2) * rng.uniform(0, 2) + normal(rng, count, 2) * log_uniform(rng, 0.2, 4)
    places = torch.from_numpy(rng.uniform(-0.1, 1.1, (count, 2))).float() * side + velocity * time
    places = places + normal(rng, count, 2) * time**2 * one_of(rng, [0, 0.1])
    radius = log_uniform(rng, 0.5, 2.5) * (normal(rng, count, 1, 1) * 0.3 * rng.random()).exp()
    profiles = torch.exp(-0.5 * ((torch.arange(side) - places[..., None]) / radius).square())
    heights = 1 - torch.from_numpy(rng.random((count, 1))).float() * rng.random()
    return (profiles[:, :, 0] * heights).mT @ profiles[:, :, 1]


def _turned_axes(rng: Rng, side: int) -> tuple[Tensor, Tensor]:
    """Each pixel's place along and across a random direction, from the middle."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.7 else rng.integers(4) * np.pi / 2
    x = torch.arange(side) - side / 2
    y = x[:, None]
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def _strings(rng: Rng, frames: int, side: int) -> Tensor:
    """Thin lines that vibrate in standing waves."""
    time, lines = torch.arange(frames).view(-1, 1, 1), torch.zeros(frames, side, side)
    for _ in range(rng.integers(1, 5)):
        along, across = _turned_axes(rng, side)
        mode = torch.sin(along / log_uniform(rng, 6, 80) + rng.uniform(0, 7))
        swing = log_uniform(rng, 0.5, 10) * torch.sin(
            time * log_uniform(rng, 0.2, 2.5) + rng.random()
        )
        distance = across - rng.uniform(-0.45, 0.45) * side - mode * swing
        lines = lines.maximum(torch.exp(-0.5 * (distance / log_uniform(rng, 0.4, 2)).square()))
    return lines


def _front(rng: Rng, frames: int, side: int) -> Tensor:
    """A shock front that spreads from a point near or far, with a wake behind it or none."""
    along, across = _turned_axes(rng, side)
    source = side * rng.random() ** 3 * 4
    radius = torch.hypot(along + source, across + rng.uniform(-0.3, 0.3) * side)
    radius = radius + _field(rng, side, 20) * one_of(rng, [0, 0, 2])
    time = torch.arange(frames).view(-1, 1, 1) - rng.uniform(0, frames - 1)
    ahead = radius - source - rng.uniform(0, 0.5) * side - time * log_uniform(rng, 1, 14)
    width = log_uniform(rng, 0.5, 3)
    wake = width if rng.random() < 0.6 else width * log_uniform(rng, 1, 20)
    return torch.exp(-0.5 * (ahead / torch.where(ahead > 0, width, wake)).square())


_EVENTS = (*(_lights, _particles, _strings, _front) * 2, _sparks)
