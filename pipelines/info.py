"""Describe an instrument or a data file in words."""

import json

import numpy as np

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import size_text
from snapcube.recon.recipe import load_recipe, shipped_recipes
from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.loading import load_instrument, shipped_instruments


def shipped() -> dict[str, dict[str, str]]:
    """The description of each shipped instrument and recipe."""
    instruments = {name: load_instrument(name).spec.description for name in shipped_instruments()}
    recipes = {name: load_recipe(name).description for name in shipped_recipes()}
    return {"Instruments": instruments, "Recipes": recipes}


def describe_instrument(instrument: Instrument) -> dict[str, str]:
    sized, spec, geometry = instrument.sized(), instrument.spec, instrument.geometry
    operator, nm = sized.camera, spec.wavelengths
    assert sized.mask is not None
    gram, mask = operator.gram.numpy(), sized.mask
    source = spec.mask.file or f"{spec.mask.pattern}, seed {spec.mask.seed}"
    detector = spec.detector.model_dump(exclude_defaults=True)
    planes = f"{len(nm)} bands, {nm[0]:g} to {nm[-1]:g} nm" if nm else f"{geometry.planes} frames"
    example = "" if sized is instrument else "any size; what follows is for "
    optics = [*spec.optics.model_dump(exclude_defaults=True)]
    optics += [f"{spec.shots} shots"] * (spec.shots > 1)
    optics += [key for key in ("side_camera", "bayer") if getattr(spec, key)]
    rows = {
        "name": spec.name,
        "description": spec.description,
        "kind": spec.kind,
        "planes": planes,
        "scene": example + size_text(operator.scene_shape),
        "snapshot": size_text(operator.snapshot_shape),
        "mask": f"{source}: {size_text(mask.shape)}, from {_span(mask)}",
        "model": _model(sized),
        "optics": ", ".join(optics),
        "R = HH'": f"{_span(gram)}; {np.sum(gram == 0)} pixels never lit",
        "detector": ", ".join(f"{k} {json.dumps(value)}" for k, value in detector.items())
        or "ideal",
    }
    return {key: value for key, value in rows.items() if value}


def describe_variables(variables: Variables) -> dict[str, str]:
    def described(name: str) -> str:
        array = variables[name]
        named = not any(str(dim).startswith("dim_") for dim in array.dims) and array.ndim
        text = f"{size_text(array.shape)}, {array.dtype}"
        text += f" ({', '.join(map(str, array.dims))})" if named else ""
        if array.ndim > 2 and (nm := array.coords.get("wavelength")) is not None:
            text += f", {nm.values.min():g} to {nm.values.max():g}"
        return text

    return {name: described(name) for name in variables}


def _model(instrument: Instrument) -> str:
    """The snapshot as a formula, which shows how the shifted 3-D mask follows from the 2-D one."""
    geometry, nominal = instrument.geometry, instrument.camera.nominal
    count = "p" if geometry.step > 0 else f"({geometry.planes - 1} - p)"
    moved = f" + {abs(geometry.step)} {count}"
    if (law := instrument.spec.dispersion) and (
        np.diff(shifts := law.shifts(instrument.spec.wavelengths)) != geometry.step
    ).any():
        moved = f" + ({shifts[0]:.4g} to {shifts[-1]:.4g})"
    place = f"y{moved}, x" if geometry.axis == "y" else f"y, x{moved}"
    stacked = len(nominal.masks) > 1
    code = "mask[p, y, x]" if stacked else "mask[y, x]" if geometry.shears else f"mask[{place}]"
    pixel = place if geometry.shears else "y, x"
    return f"snapshot[{pixel}] += {code} * cube[p, y, x], for each plane p"


def _span(values: Array) -> str:
    return f"{values.min():.3g} to {values.max():.3g}, mean {values.mean():.3g}"
