"""Say whether a cube can be believed: does it fit its snapshot, and the snapshot its instrument?"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from snapcube.cubes.cube import Variables, find
from snapcube.cubes.errors import InputError
from snapcube.recon.pattern import Pattern, least_contrast, likeliest_shift, pattern_in
from snapcube.sim.inferred import SNAPSHOT_NAMES
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.loading import varied
from snapcube.sim.masks import MASK_NAMES, mask_from
from snapcube.sim.operators.base import Operator

log = logging.getLogger(__name__)

Fit = Literal["good", "doubtful", "mismatch"]
# Contrasts. Sharp rigs have about 0.9, and the most blurred that we know of has 0.19.
_PLAIN, _WEAK, _HALF, _ABSENT = 0.8, 0.65, 0.5, 0.13
_LEAD = 0.15  # by which another instrument must do better
_MOST_MISFIT, _MOST_TO_NOISE = 0.05, 3  # a cube is doubtful if it passes both
_GLANCE = 12  # blocks a side


class Verdict(NamedTuple):
    """``reason`` is a clause for people to read, and is empty if the fit is good."""

    fit: Fit = "good"
    reason: str = ""


def judge_snapshot(instrument: Instrument, light: Array, dark: float) -> Verdict:
    """By the mask's pattern in the first shot. Where that cannot be told, the fit is good."""
    camera = instrument.camera.shots[0]
    if pattern_in(light - dark, _flat(camera), _GLANCE).least > _PLAIN - _LEAD:
        return Verdict()

    def pattern(flat: Array) -> Pattern:
        found = pattern_in(light - dark, flat)
        # Light that has no pattern passes for a dark level.
        return found if found.least > 0 or not dark else pattern_in(light, flat)

    own = pattern(_flat(camera))
    if not own.most < _PLAIN or (due := min(least_contrast(camera), 1)) < _HALF:
        return Verdict()
    tried = {cause: pattern(flat).least for cause, flat in _slips(instrument, light)}
    cause, other = max(tried.items(), key=lambda each: np.nan_to_num(each[1], nan=-np.inf))
    absent = own.most < _ABSENT * due or (own.least < 0 and own.most < _HALF * due)
    if absent or other > max(own.most + _LEAD, _PLAIN - 0.1):
        remedy = "Check that it was taken with this mask, or run snapcube calibrate"
        remedy = f"It would {cause}" if other > max(own.most, _ABSENT) else remedy
        return Verdict("mismatch", f"the snapshot does not match the instrument's mask. {remedy}")
    if own.most < _WEAK * due:
        return Verdict(
            "doubtful",
            f"only {own.contrast:.0%} of the mask's contrast shows in the snapshot, so the mask "
            "is blurred or out of place. Run snapcube calibrate",
        )
    return Verdict()


def concluded(of_snapshot: Verdict, noise: float, tiles: Mapping[str, Array]) -> dict[str, Any]:
    """A capture's misfit and verdict, from the sums of its ``tiles``."""
    pixels, light, missed = (tiles[name].astype(float) for name in SUMS)
    light, missed = (
        float(pixels @ rms**2 / max(pixels.sum(), 1)) ** 0.5 for rms in (light, missed)
    )
    misfit, ratio = missed / light if light else 0.0, missed / noise if noise else np.nan
    fit, reason = of_snapshot
    if fit == "good" and misfit > _MOST_MISFIT and not ratio <= _MOST_TO_NOISE:
        beyond = f", {ratio:.0f} times its noise" if noise else ""
        fit, reason = "doubtful", f"the cube misses the snapshot by {misfit:.0%}{beyond}"
        reason += ". Check the instrument, or try the recipe default"
    return {"misfit": misfit, "misfit_to_noise": ratio, "fit": fit, "fit_reason": reason}


SUMS = ("pixels_used", "light_rms", "misfit_rms")


def sums_of(light: Array, predicted: Array) -> dict[str, float]:
    """A tile's part in the misfit. NaN marks the light that was not used."""
    used = np.isfinite(light)
    light, predicted = light[used], predicted[used]
    unit = float(np.abs(light).max(initial=0)) or 1.0  # so that the squares stay in range
    sizes = (unit * np.linalg.norm(each / np.float32(unit)) for each in (light, light - predicted))
    return dict(
        zip(SUMS, (light.size, *(s / max(light.size, 1) ** 0.5 for s in sizes)), strict=True)
    )


def check_own_instrument(given: Instrument, variables: Variables, source: object) -> None:
    """Remark on a capture that records another instrument, and keep a file's own mask in use."""
    if own := recorded_instrument(variables):
        keys = (k for k in type(own.spec).model_fields if k not in ("name", "description", "mask"))
        changed = [key for key in keys if getattr(own.spec, key) != getattr(given.spec, key)]
        if changed := changed + ["mask"] * (not np.array_equal(own.mask, given.mask)):  # type: ignore[arg-type]
            message = "%s: records another instrument than '%s', which differs in its %s."
            log.warning(message, source, given.name, " and ".join(changed))
    elif given.spec.mask.pattern and all(
        find(variables, *names) is not None for names in (MASK_NAMES, SNAPSHOT_NAMES)
    ):
        with suppress(InputError):
            if np.array_equal(mask_from(variables, given.spec), given.mask):  # type: ignore[arg-type]
                return
        raise InputError(
            f"holds its own mask, but the instrument '{given.name}' would generate another in "
            "place of it. Leave the instrument out, or name this file as its mask.file."
        )


def _slips(instrument: Instrument, light: Array) -> Iterator[tuple[str, Array]]:
    """The usual mistakes, each with the flat snapshot of the instrument that is rid of it."""
    mask, flat = instrument.mask, _flat(instrument.camera)
    assert mask is not None
    masks = {
        "flipped top to bottom": mask[..., ::-1, :],
        "flipped left to right": mask[..., ::-1],
        "turned by 180 degrees": mask[..., ::-1, ::-1],
        "inverted": mask.max() + mask.min() - mask,
        "transposed": mask.mT,
    }
    for change, other in masks.items():
        if other.shape == mask.shape:
            yield f"with the mask {change}", _flat(replace(instrument, mask=other.copy()).camera)
    down, right = likeliest_shift(light, flat)
    moved = f"with the mask moved down by {down} and right by {right}"
    yield moved, np.roll(flat, (down, right), (0, 1))
    for key, value in _other_steps(instrument):
        with suppress(InputError):  # which a mask of a fixed size raises for most
            other_rig = varied(instrument, {key: value}).for_snapshot(light.shape)
            yield f"with {key}: {value}", _flat(other_rig.camera)


def _other_steps(instrument: Instrument) -> list[tuple[str, object]]:
    geometry, video = instrument.geometry, instrument.spec.kind == "video"
    if not geometry.step:
        return []
    section, step = ("mask.shift", "frame") if video else ("dispersion", "band")
    sizes = [size for size in (1, 2, 3, 4) if size != abs(geometry.step)]
    steps = [(f"{section}.pixels_per_{step}", size * int(np.sign(geometry.step))) for size in sizes]
    return [(f"{section}.axis", "y" if geometry.axis == "x" else "x"), *steps]


def _flat(camera: Operator) -> Array:
    return camera.shots[0].flat.numpy()
