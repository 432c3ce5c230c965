"""What a mask's design lowers: a linear estimate's error, a coherence, or a recipe's error."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.pipelines.design.tile import PATCH_SIDE, Loss, PatchSampler
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.recipe import resolve_recipe
from snapcube.recon.solve import run_stages
from snapcube.recon.sparse.coding import ksvd
from snapcube.recon.training.captures import normal
from snapcube.recon.training.models import log_error
from snapcube.recon.training.motion import moving_layers
from snapcube.recon.training.scenes import patch
from snapcube.sim.operators.coded_sum import CodedSum

_KINDS, _PATCHES, _PLACES = 8, 16_384, 4
_SLACK = 1e-4  # of a window's fine detail: what a real solver leaves unused counts as noise
_ALPHA = 0.25  # the weight of the patches beside their snapshots
_SENSING_PATCHES, _ATOMS, _SPARSITY, _SENSING_PLACES = 4096, 384, 8, 32
_STEPS_A_ROUND = 50
_FRAMES_A_STEP, _VIDEO_CROP = 32, 48


def linear_loss(sampler: PatchSampler) -> Loss:
    """The error of the best linear reconstruction of a window, given which kind of scene it holds.

    Kinds are edges of each direction, textures and smooth parts. A solver's prior in effect finds
    the kind, and this error has a closed form, so its gradient has little noise.
    """
    patches = sampler.patches(_PATCHES)
    # A solver finds broad colour from far around, so in a window it is fine colour that is scarce.
    orders = torch.arange(1, patches.shape[2])
    patches[..., 1:] *= orders / 20 if sampler.tile.geometry.shears else orders**0.5
    kinds = _kinds(patches, sampler.rng)
    groups = [patches[kinds == kind] for kind in kinds.unique()]
    moments = torch.stack([(some := each.flatten(1)).T @ some / len(some) for each in groups])
    shares = kinds.unique(return_counts=True)[1] / len(kinds)
    totals = moments.diagonal(0, 1, 2).sum(1)
    pixels, count = patches.shape[1:]
    both = torch.stack([moments, moments @ moments]).view(2, -1, pixels, count, pixels, count)
    both = both.permute(1, 2, 3, 0, 5, 4).contiguous()
    detail = patches.new_tensor([each[..., 0].square().mean() for each in groups])
    floors = sampler.noise**2 + _SLACK * detail

    def loss(cells: Tensor, _step: int) -> Tensor:
        codes = sampler.codes(cells, len(moments) * _PLACES).reshape(-1, _PLACES, pixels, count)
        half = (codes.transpose(1, 2) @ both.flatten(3)).view(-1, pixels, _PLACES, 2, count, pixels)
        seen, weighted = (half * codes.mT[:, None, :, None]).sum(4).permute(3, 0, 2, 1, 4).double()
        seen = seen + floors[:, None, None, None] * torch.eye(pixels)
        errors = totals[:, None] - torch.linalg.solve(seen, weighted).diagonal(0, 2, 3).sum(2)
        return (shares @ errors.clamp(min=1e-12).sqrt().mean(1).float()).log()  # type: ignore[no-any-return]

    return loss


def _kinds(patches: Tensor, rng: np.random.Generator) -> Tensor:
    """k-means on the directions in which patches change, through space and colour."""
    cubes = patches.view(len(patches), PATCH_SIDE, PATCH_SIDE, -1)
    grey, first = cubes[..., 0], cubes[:, 1:, 1:, min(1, cubes.shape[3] - 1)]
    rest = cubes[..., 1:].std((1, 2)).norm(dim=1) if cubes.shape[3] > 1 else torch.zeros(len(cubes))
    colour = first - first.mean((1, 2), keepdim=True)
    slopes = torch.stack([grey.diff(dim=1)[..., 1:], grey.diff(dim=2)[:, 1:], colour], 1).flatten(2)
    structure = (slopes @ slopes.mT).flatten(1)
    size = structure.norm(dim=1, keepdim=True)
    strengths = 0.12 * (size + 1e-4).log(), 0.2 * (rest[:, None] + 3e-3).log()
    features = torch.cat([functional.normalize(structure), *strengths], 1)
    centres = features[rng.choice(len(features), _KINDS, replace=False)]
    for _ in range(15):
        kinds = torch.cdist(features, centres).argmin(1)
        centres = functional.normalize(functional.one_hot(kinds, _KINDS).T.float(), 1) @ features
    return kinds


def sensing_loss(sampler: PatchSampler) -> Loss:
    """``|G - I|^2``, where G is the Gram matrix of the atoms' snapshots.

    Every so many steps, K-SVD refits the dictionary to the patches and their snapshots together.
    """
    patches, atoms = sampler.patches(_SENSING_PATCHES), torch.zeros(0)

    def joined(values: Tensor, codes: Tensor) -> Tensor:
        return torch.cat([_ALPHA * values.flatten(1), (values * codes).sum(2)], 1)

    def loss(cells: Tensor, step: int) -> Tensor:
        nonlocal atoms
        if step % _STEPS_A_ROUND == 0:
            codes = sampler.codes(cells.detach(), 1) / len(sampler.waves) ** 0.5
            start = joined(atoms, codes) if step else None
            learned = ksvd(joined(patches, codes), _ATOMS, _SPARSITY, 2 if step else 6, start=start)
            atoms = functional.normalize(torch.from_numpy(learned[:, : patches[0].numel()]))
            atoms = atoms.view(-1, *patches.shape[1:])
        seen = torch.einsum("aik,wik->wai", atoms, sampler.codes(cells, _SENSING_PLACES))
        seen = functional.normalize(seen, dim=2)
        return (seen.mT @ seen).square().sum().log()  # which differs from |G - I|^2 by a constant

    return loss


def unrolled_loss(sampler: PatchSampler) -> Loss:
    """The errors of ``fast`` and ``default`` together. A mask made for one alone suits no other.

    Half the crops are moving layers cut from the frames, since a few clips hold few motions.
    """
    rng, scenes, frames = sampler.rng, sampler.scenes, sampler.tile.geometry.planes
    stills, count = [scene[:1] for scene in scenes], -(-_FRAMES_A_STEP // frames)

    recipes = [resolve_recipe(name, "video") for name in ("fast", "default")]

    def texture(side: int) -> Tensor:
        return patch(stills[int(rng.integers(len(stills)))], side, side, rng, rng.uniform(1, 2))

    def crop() -> Tensor:
        if rng.random() < 0.5:
            return moving_layers(rng, texture, frames, _VIDEO_CROP).clamp(0, 1)
        return patch(
            scenes[int(rng.integers(len(scenes)))], _VIDEO_CROP, _VIDEO_CROP, rng, rng.uniform(1, 3)
        )

    def loss(cells: Tensor, _step: int) -> Tensor:
        truths = torch.stack([crop() for _ in range(count)])
        codes = sampler.cut(sampler.tile.codes(cells), count, _VIDEO_CROP)
        operator = CodedSum.of_codes(torch.cat(list(codes), -1))  # side by side
        snapshot = operator.forward(torch.cat(list(truths), -1))
        snapshot = snapshot + sampler.noise * normal(rng, *snapshot.shape)
        noise = 0.01 + sampler.noise / (sampler.tile.share * frames) ** 0.5
        data = DataTerm(operator, snapshot, torch.ones_like(snapshot), noise)
        videos = (run_stages(data, each, Driver()).cube() for each in recipes)
        losses = [log_error(torch.stack(video.chunk(count, -1)), truths)[0] for video in videos]
        return torch.stack(losses).mean()

    return loss
