"""Where the materials of a made spectral scene lie: ``(material, y, x)`` amounts of each."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from snapcube.recon.training.captures import log_uniform

Rng = np.random.Generator
Size = tuple[int, int]


def tinted(rng: Rng, count: int, picture: Tensor) -> Tensor:
    """Each hue of a colour picture stands for one material, and at times each shade too."""
    shades = picture.mean(0, keepdim=True).sqrt() * max(rng.uniform(-0.5, 0.5), 0)
    hues = torch.cat([picture / (picture.sum(0) + 0.08), shades]).flatten(1).T
    distances = torch.cdist(hues[rng.integers(len(hues), size=count)], hues).square()
    width = max(float(distances.mean()) * log_uniform(rng, 0.15, 1.5), 1e-3)
    return (-distances / width).softmax(0).view(count, *picture.shape[1:]) * picture.mean(0)


def heap(rng: Rng, count: int, size: Size) -> Tensor:
    """Shaded discs and boxes that lie on each other."""
    amounts, radius, softness = _ground(rng, count, size), log_uniform(rng, 4, 40), _softness(rng)
    for _ in range(min(60, 3 + int(rng.uniform(0.2, 1) * size[0] * size[1] / radius**2))):
        (u, v), r = _axes(rng, size), radius * rng.uniform(0.5, 1.2)
        u, v = u.abs() / (1 + 3 * rng.random() ** 4), v.abs()
        distance = torch.hypot(u, v) if rng.random() < 0.6 else torch.maximum(u, v)
        shade = 1 - 0.8 * rng.random() * (distance / r).clamp(max=1) ** 2
        _lay(rng, amounts, (r - distance) / softness, shade)
    return amounts


def chart(rng: Rng, count: int, size: Size) -> Tensor:
    """Flat patches in rows and columns, which may touch."""
    pitch, gap = log_uniform(rng, 6, 48), rng.choice([0, rng.uniform(0.05, 0.5)])
    amounts, softness = _ground(rng, count, size), _softness(rng)
    u, v = (each / pitch for each in _axes(rng, size, upright=rng.random() < 0.6))
    inside = (1 - gap) / 2 - torch.maximum((u - u.round()).abs(), (v - v.round()).abs())
    cover = (inside * pitch / softness + 0.5).clamp(0, 1) if gap else torch.ones(size)
    cover *= (u.abs() < rng.integers(1, 9) + 0.5) & (v.abs() < rng.integers(1, 5) + 0.5)
    cells = (u.round() * 17 + v.round()).long() % 64
    materials = torch.from_numpy(rng.integers(count, size=64))[cells]
    lights = torch.from_numpy(rng.uniform(0.3, 1, 64)).float()[cells]
    return (amounts * (1 - cover)).scatter_add_(0, materials[None], (cover * lights)[None])


def specks(rng: Rng, count: int, size: Size) -> Tensor:
    """Points and thin bent stems, on a ground that is black or dim."""
    amounts, stems, softness = 0.3 * _ground(rng, count, size), rng.random(), _softness(rng)
    for _ in range(int(log_uniform(rng, 3, 40))):
        (u, v), radius = _axes(rng, size), log_uniform(rng, 0.5, 3)
        if rng.random() < stems:
            length = log_uniform(rng, 8, 100)
            u, v = (u.abs() - length).clamp(min=0), v + u * u * rng.normal(0, 0.2) / length
        _lay(rng, amounts, (radius - torch.hypot(u, v)) / softness, torch.ones(()))
    return amounts


DRAWINGS: tuple[Callable[[Rng, int, Size], Tensor], ...] = (heap, heap, heap, chart, specks)


def _ground(rng: Rng, count: int, size: Size) -> Tensor:
    amounts = torch.zeros(count, *size)
    amounts[0] = rng.random() ** 2 * 0.5
    return amounts


def _softness(rng: Rng) -> float:
    return 0.05 if rng.random() < 0.2 else rng.uniform(0.8, 2.5)


def _axes(rng: Rng, size: Size, upright: bool = False) -> tuple[Tensor, Tensor]:
    """Each pixel's coordinates about a random point, turned by a random angle."""
    top, left, angle = rng.random(3) * (*size, 0 if upright else np.pi)
    y, x = torch.arange(size[0])[:, None] - top, torch.arange(size[1]) - left
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def _lay(rng: Rng, amounts: Tensor, depth: Tensor, shade: Tensor) -> None:
    """Cover all with one material, wherever ``depth`` is above zero."""
    cover = (depth + 0.5).clamp(0, 1)
    amounts *= 1 - cover
    amounts[rng.integers(len(amounts))] += cover * (0.15 + rng.random()) * shade
