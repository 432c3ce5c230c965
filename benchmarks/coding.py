"""OMP beside SPAMS, and CSC beside SPORCO. It needs spams-bin and sporco."""

import time
from pathlib import Path

import numpy as np
import torch
from measuring import least_seconds, run_chosen
from skimage.io import imread

import snapcube
from snapcube.recon.sparse.convolutional import Coder


def omp(_data: Path, _scratch: Path) -> None:
    import spams

    rng = np.random.default_rng(0)
    atoms, signals = rng.standard_normal((256, 64), "f4"), rng.standard_normal((100_000, 64), "f4")
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    threads = torch.get_num_threads()
    runs = {
        "snapcube": lambda: snapcube.omp(atoms, signals, 8),
        "SPAMS": lambda: spams.omp(signals.T, atoms.T, L=8, numThreads=threads).T,
    }
    for name, run in runs.items():
        error = np.mean((signals - run() @ atoms) ** 2)
        print(f"{name}: {least_seconds(run, 5):.3f} s, mean squared residual {error:.4f}")


def csc(data: Path, _scratch: Path) -> None:
    from sporco import signal, util
    from sporco.admm.cbpdn import ConvBPDN

    image = signal.tikhonov_filter(imread(data / "images/Set12/08.png") / np.float32(255), 5, 16)[1]
    filters, penalty = util.convdicts()["G:8x8x64"].astype("f4"), 0.05
    solver = ConvBPDN(
        filters, image, penalty, ConvBPDN.Options({"MaxMainIter": 50, "AuxVarObj": True}), dimK=0
    )
    solver.solve()
    history = solver.getitstat()
    bank, picture = (
        torch.from_numpy(filters).permute(2, 0, 1)[:, None],
        torch.from_numpy(image)[None],
    )
    Coder(bank, picture[:, :16, :16], penalty).run(1)
    Coder(bank, picture[:, :16, :16], penalty).parts()
    coder, seconds, ours = Coder(bank, picture, penalty), 0.0, []
    for _ in range(40):
        start = time.perf_counter()
        coder.run(5)
        seconds += time.perf_counter() - start
        misfit = (coder.parts()[0] - picture).square().sum() / 2
        ours.append((float(misfit + penalty * coder.codes().abs().sum()), seconds))
        if ours[-1][0] <= min(history.ObjFun):
            break
    for step in (20, len(history.ObjFun)):
        goal = history.ObjFun[step - 1]
        reached = next((f"{t:.2f} s" for value, t in ours if value <= goal), "never")
        print(f"objective {goal:.3f}: SPORCO {history.Time[step - 1]:.2f} s, snapcube {reached}")


if __name__ == "__main__":
    run_chosen(omp, csc)
