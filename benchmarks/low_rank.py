"""The speed of group shrinkage, and the ranks at which robust PCA and completion succeed."""

from pathlib import Path

import numpy as np
import torch
from measuring import least_seconds, run_chosen
from skimage.io import imread

import snapcube
from snapcube.recon.patches.matching import Grouping
from snapcube.recon.patches.shrinkage import shrink_groups
from snapcube.sim.kernels.jit import in_parallel


def shrinkage(data: Path, _scratch: Path) -> None:
    """Groups of 70 patches of 8 x 8 at sigma 25. A lower strength keeps more singular values."""
    clean = torch.from_numpy(imread(data / "images/Set12/01.png") / np.float32(255))[None]
    noisy, grouping = clean + 25 / 255 * torch.randn_like(clean), Grouping(members=70)
    grid = grouping.grid(noisy)
    groups = grid.cut(grid.laid(noisy), grouping.match(noisy))
    groups -= groups.mean(1, keepdims=True)
    tensor = torch.from_numpy(groups)
    svd = least_seconds(lambda: torch.linalg.svd(tensor, full_matrices=False), 2)
    u, s, v = torch.linalg.svd(tensor, full_matrices=False)
    for strength in (1.0, 0.7, 0.58):
        c = np.full(len(groups), (strength * 25 / 255 * (70**0.5 + 8)) ** 2 / 4, "f4")
        out, ranks = groups.copy(), c.copy()

        def part(start: int, stop: int, c=c, out=out, ranks=ranks) -> None:
            out[start:stop] = groups[start:stop]
            shrink_groups(out[start:stop], c[start:stop], False, ranks[start:stop])

        seconds = least_seconds(lambda: in_parallel(part, len(groups), groups.size), 5)
        exact = (u * ((s + (s * s - 4 * c[0]).sqrt()) / 2).nan_to_num()[:, None] @ v).numpy()
        print(
            f"strength {strength}: mean rank {ranks.mean():.1f}, {seconds / len(groups) * 1e6:.1f} "
            f"us a group, {svd / seconds:.0f} times the SVD's speed, off by "
            f"{np.std(out - exact):.1e}"
        )


def ranks(_data: Path, _scratch: Path) -> None:
    rng = np.random.default_rng(0)
    for rank in (40, 120, 150):
        truth = rng.normal(size=(400, rank)) @ rng.normal(size=(rank, 400))
        gross = truth + (rng.random(truth.shape) < 0.1) * rng.uniform(-50, 50, truth.shape)
        holed = np.where(rng.random(truth.shape) < 0.3, np.nan, truth)
        for weighted in (True, False):
            found = (
                snapcube.robust_pca(gross, weighted=weighted)[0],
                snapcube.complete_matrix(holed, weighted=weighted),
            )
            errors = [np.linalg.norm(each - truth) / np.linalg.norm(truth) for each in found]
            print(
                "rank {}, {}: robust PCA {:.1e}, completion {:.1e}".format(
                    rank, "weighted" if weighted else "plain", *errors
                ),
                flush=True,
            )


if __name__ == "__main__":
    run_chosen(shrinkage, ranks)
