"""Describe an instrument or a data file in words."""

import json

import numpy as np

from snapcube.cubes.errors import size_text
from snapcube.cubes.formats.lazy import Variables
from snapcube.recon.recipe import load_recipe, shipped_recipes
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import load_instrument, shipped_instruments

EXAMPLE_SIZE = (256, 256)


def with_a_size(instrument: Instrument) -> Instrument:
    return instrument if instrument.mask is not None else instrument.for_scene(EXAMPLE_SIZE)


def shipped() -> dict[str, dict[str, str]]:
    return {
        "Instruments": {
            name: load_instrument(name).spec.description for name in shipped_instruments()
        },
        "Recipes": {name: load_recipe(name).description for name in shipped_recipes()},
    }


def describe_instrument(instrument: Instrument) -> dict[str, str]:
    sized, spec, geometry = with_a_size(instrument), instrument.spec, instrument.geometry
    operator, nm = sized.camera, spec.wavelengths
    assert sized.mask is not None
    gram, mask = operator.gram.numpy(), sized.mask
    source = spec.mask.file or f"{spec.mask.pattern}, seed {spec.mask.seed}"
    detector = spec.detector.model_dump(exclude_defaults=True)
    rows = {
        "name": spec.name,
        "description": spec.description,
        "kind": spec.kind,
        "planes": f"{len(nm)} bands, {nm[0]:g} to {nm[-1]:g} nm"
        if nm
        else f"{geometry.planes} frames",
        "scene": ("" if sized is instrument else "any size; what follows is for ")
        + size_text(operator.scene_shape),
        "snapshot": size_text(operator.snapshot_shape),
        "mask": (
            f"{source}: {size_text(mask.shape)}, from {mask.min():.3g} to {mask.max():.3g}, mean "
            f"{mask.mean():.3g}"
        ),
        "model": _model(sized),
        "optics": ", ".join(
            [*spec.optics.model_dump(exclude_defaults=True)]
            + [f"{spec.shots} shots"] * (spec.shots > 1)
            + [key for key in ("side_camera", "bayer") if getattr(spec, key)]
        ),
        "R = HH'": (
            f"{gram.min():.3g} to {gram.max():.3g}, mean {gram.mean():.3g}; {np.sum(gram == 0)} "
            "pixels never lit"
        ),
        "detector": ", ".join(f"{key} {json.dumps(value)}" for key, value in detector.items())
        or "ideal",
    }
    return {key: value for key, value in rows.items() if value}


def describe_variables(variables: Variables) -> dict[str, str]:
    def described(name: str) -> str:
        array = variables[name]
        named = not any(str(dim).startswith("dim_") for dim in array.dims) and array.ndim
        text = f"{size_text(array.shape)}, {array.dtype}" + (
            f" ({', '.join(map(str, array.dims))})" if named else ""
        )
        if array.ndim > 2 and "wavelength" in array.coords:
            text += (
                f", {array['wavelength'].values.min():g} to {array['wavelength'].values.max():g}"
            )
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
    return (
        f"snapshot[{place if geometry.shears else 'y, x'}] += {code} * cube[p, y, x], for each "
        "plane p"
    )
