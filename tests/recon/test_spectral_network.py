from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.recon.data import DataTerm
from snapcube.recon.networks.execution import full_precision
from snapcube.recon.networks.refinement import refinement
from snapcube.recon.networks.spectral import Sizes, SpectralNetwork
from snapcube.recon.networks.weights import load_network
from snapcube.sim.geometry import Geometry
from snapcube.sim.operators.subspace import expand

SPAN = (450.0, 650.0)


def released_weights():
    """Five stages of random weights, named and shaped as version 0.1 stored them."""
    layers = {"enter": (48, 64, 3, 3), "facts": (48, 8), "leave.0": (34, 48, 1, 1)}
    layers |= {"down.0": (64, 48, 2, 2), "down.1": (96, 64, 2, 2)}
    layers |= {"up.0": (96, 64, 2, 2), "up.1": (64, 48, 2, 2)}
    for block, width in enumerate((64, 96, 64, 48)):
        layers |= dict.fromkeys((f"blocks.{block}.0", f"blocks.{block}.2"), (width, width, 3, 3))
    layers = {f"stages.{n}.{name}": shape for n in range(5) for name, shape in layers.items()}
    layers["gate.0"], rng, state = (4, 48, 1, 1), np.random.default_rng(0), {}
    for name, shape in layers.items():
        state[f"{name}.weight"] = rng.normal(0, 0.03, shape)
        state[f"{name}.bias"] = rng.normal(0, 0.03, shape[".up." in name])
    save_file({k: torch.from_numpy(v).half() for k, v in state.items()}, "old.safetensors")
    return Path("old.safetensors")


def problem(shears, bands=10):
    """A data term, and a rough estimate of its cube."""
    rng, geometry = np.random.default_rng(1), Geometry(bands, "x", 1, shears)
    operator = geometry.operator(torch.tensor(rng.random(geometry.mask_size((13, 18)))).float())
    truth, rough = torch.tensor(rng.random((2, bands, 13, 18)) / 4 + 0.5).float()
    snapshot = operator.forward(truth)
    return DataTerm(operator, snapshot, torch.ones_like(snapshot), 0.01), rough


@torch.no_grad()
def change_by(network, data, cube):
    captures = refinement(data, cube, SPAN, network.sizes.spectra, network.sizes.general)
    with full_precision():
        return expand(captures.basis[0], network([captures])[0])


# By version 0.1.0, without and with a shear.
RELEASED = {
    False: [0.0244, -0.026, 0.0321, -0.02, 0.0364, -0.0247],
    True: [0.0694, -0.1085, -0.076, 0.0139, -0.0509, 0.1409],
}


@pytest.mark.parametrize("shears", RELEASED)
def test_weights_of_the_first_release_give_what_they_gave(shears):
    network = load_network(SpectralNetwork.sized_for, released_weights())
    found = change_by(network, *problem(shears))[::4, 2::7, 5].ravel()
    np.testing.assert_allclose(found, RELEASED[shears], atol=2e-4)


@settings(max_examples=6)
@given(st.integers(1, 3), st.integers(3, 8), st.integers(0, 8), st.integers(0, 24), st.booleans())
def test_a_network_that_has_grown_does_what_it_did(stages, spectra, more, wider, shears):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        small = SpectralNetwork.untrained(Sizes(stages, spectra, 24))
        for stage in small.stages:
            stage.leave[0].weight.data.mul_(10)
        large = small.grown(Sizes(stages, spectra + more, 24 + wider))
    given = problem(shears, bands=spectra)  # so that no cosine is added
    before = change_by(small, *given)
    torch.testing.assert_close(change_by(large, *given), before, atol=1e-4, rtol=0)


def test_training_grows_released_weights_and_never_shrinks_them():
    Path("scenes").mkdir()
    np.save("scenes/a.npy", still_life(np.linspace(400, 700, 8), (64, 64)).values)
    run = {"start": released_weights(), "steps": 1}
    with pytest.raises(snapcube.InputError, match=r"stages: .* have 5"):
        snapcube.train("spectral", "scenes", "w.safetensors", options={"stages": 4}, **run)
    snapcube.train("spectral", "scenes", "w.safetensors", options={"spectra": 9}, **run)
    assert SpectralNetwork.sized_for(load_file("w.safetensors")).sizes == Sizes(5, 9, 48, True)
