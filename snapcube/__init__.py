"""Simulate and reconstruct snapshot compressive imagers: CASSI and CACTI.

The public names are imported on first use, since torch takes most of a second.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from snapcube.cubes.colour import true_colour as true_colour
    from snapcube.cubes.errors import InputError as InputError
    from snapcube.cubes.errors import WorkError as WorkError
    from snapcube.cubes.export import save as save
    from snapcube.cubes.files import Layout as Layout
    from snapcube.cubes.labelled import open_cube as open_cube
    from snapcube.pipelines.batch import Running as Running
    from snapcube.pipelines.calibration.calibrating import calibrate as calibrate
    from snapcube.pipelines.checking import check as check
    from snapcube.pipelines.design.designing import design as design
    from snapcube.pipelines.evaluation import evaluate as evaluate
    from snapcube.pipelines.notebook import draw as draw
    from snapcube.pipelines.reconstruction import reconstruct as reconstruct
    from snapcube.pipelines.runs import reconstruct_files as reconstruct_files
    from snapcube.pipelines.runs import simulate_files as simulate_files
    from snapcube.pipelines.simulation import simulate as simulate
    from snapcube.pipelines.sweeps import sweep as sweep
    from snapcube.pipelines.training import train as train
    from snapcube.recon.convergence.declared import declare as declare
    from snapcube.recon.low_rank import complete_matrix as complete_matrix
    from snapcube.recon.low_rank import nuclear_prox as nuclear_prox
    from snapcube.recon.low_rank import reweighted_prox as reweighted_prox
    from snapcube.recon.low_rank import robust_pca as robust_pca
    from snapcube.recon.restoration.denoising import denoise as denoise
    from snapcube.recon.restoration.restoring import restore as restore
    from snapcube.recon.sparse.coding import ksvd as ksvd
    from snapcube.recon.sparse.coding import omp as omp
    from snapcube.sim.editing import save_instrument as save_instrument
    from snapcube.sim.editing import varied as varied
    from snapcube.sim.loading import load_instrument as load_instrument

_MODULES = {
    "InputError": "cubes.errors",
    "WorkError": "cubes.errors",
    "check": "pipelines.checking",
    "declare": "recon.convergence.declared",
    "denoise": "recon.restoration.denoising",
    "draw": "pipelines.notebook",
    "evaluate": "pipelines.evaluation",
    "load_instrument": "sim.loading",
    "open_cube": "cubes.labelled",
    "reconstruct": "pipelines.reconstruction",
    "Layout": "cubes.files",
    "Running": "pipelines.batch",
    "reconstruct_files": "pipelines.runs",
    "simulate_files": "pipelines.runs",
    "save": "cubes.export",
    "simulate": "pipelines.simulation",
    "restore": "recon.restoration.restoring",
    "omp": "recon.sparse.coding",
    "ksvd": "recon.sparse.coding",
    "nuclear_prox": "recon.low_rank",
    "reweighted_prox": "recon.low_rank",
    "robust_pca": "recon.low_rank",
    "complete_matrix": "recon.low_rank",
    "calibrate": "pipelines.calibration.calibrating",
    "design": "pipelines.design.designing",
    "sweep": "pipelines.sweeps",
    "train": "pipelines.training",
    "varied": "sim.editing",
    "save_instrument": "sim.editing",
    "true_colour": "cubes.colour",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'snapcube' has no attribute '{name}'")
    return getattr(import_module(f"snapcube.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
