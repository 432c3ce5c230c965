"""Side by side with DeepInverse. Install it and snapcube in an environment of their own."""

from pathlib import Path

import deepinv
import numpy as np
import torch
from denoising import by, pictures, report
from measuring import least_seconds, run_chosen
from score import method
from suites import CAVE_NM, cave_scenes, dual_disperser, simulated, single_disperser

import snapcube


def operator(_data: Path, scratch: Path) -> None:
    """A single disperser. Theirs shears by a convolution as large as the scene, so it is small."""
    cube, mask = torch.rand(9, 65, 65), torch.rand(65, 65).round()  # theirs needs odd sides
    theirs = deepinv.physics.CompressiveSpectralImaging(
        cube.shape, mask.expand(1, 9, -1, -1), mode="sd", shear_dir="w"
    )
    np.save(scratch / "mask.npy", mask)
    keys = single_disperser(mask.numpy(), list(range(450, 540, 10)), 1).description
    ours = snapcube.load_instrument({**keys, "mask": str(scratch / "mask.npy")}).operator
    torch.testing.assert_close(9 * theirs.A(cube[None])[0, 0], ours.forward(cube))
    for name, run in (
        ("DeepInverse", lambda: theirs.A_adjoint(theirs.A(cube[None]))),
        ("snapcube", lambda: ours.adjoint(ours.forward(cube))),
    ):
        print(f"{name}: forward and adjoint in {1000 * least_seconds(run, 5):.3g} ms")


def tv(data: Path, _scratch: Path) -> None:
    images = pictures(data / "images/Set12")[:7]

    def theirs(noisy: np.ndarray) -> np.ndarray:
        denoiser = deepinv.models.TVDenoiser(tau=0.1, rho=1.5, n_it_max=20)
        return 255 * denoiser(torch.from_numpy(noisy)[None, None] / 255, 19 / 255)[0, 0].numpy()

    report("DeepInverse", images, theirs)
    report("snapcube", images, by({"name": "tv", "strength": 0.76, "sweeps": 20}))


def reconstruction(data: Path, scratch: Path) -> None:
    """Their ADMM and TV, given a plain dual disperser with its closed-form data step."""
    truth = next(cave_scenes(data, "test"))[1][:, 128:384, 128:384]
    case = simulated("crop", dual_disperser(truth.shape, CAVE_NM), truth)
    codes = torch.from_numpy(case.rig.codes).float()[None]
    gram = codes.square().sum(1, keepdim=True)
    physics = deepinv.physics.LinearPhysics(
        lambda x, **_: (codes * x).sum(1, keepdim=True), lambda y, **_: codes * y
    )
    physics.prox_l2 = lambda z, y, gamma, **_: z + codes * (y - physics.A(z)) / (gram + 1 / gamma)

    def theirs(snapshot: np.ndarray) -> np.ndarray:
        solver = deepinv.optim.ADMM(
            data_fidelity=deepinv.optim.L2(),
            prior=deepinv.optim.PnP(deepinv.models.TVDenoiser(tau=0.1, rho=1.5, n_it_max=2)),
            stepsize=100.0,
            g_param=0.1,
            max_iter=60,
        )
        y = torch.from_numpy(snapshot)[None, None]
        start = (y / gram).expand_as(codes)
        return solver(y, physics, init=(start, 0 * start))[0].numpy()

    methods = {name: method(case.rig, name, scratch) for name in ("gap-tv", "fast")}
    for name, run in {"DeepInverse": theirs, **methods}.items():
        score = case.score([run(case.snapshots[0])])
        seconds = least_seconds(lambda run=run: run(case.snapshots[0]), 1)
        print(f"{name}: {score:.2f} dB in {seconds:.2f} s")


if __name__ == "__main__":
    run_chosen(operator, tv, reconstruction)
