"""The instrument's facts, and the published conditions. Meeting those guarantees nothing here."""

import math
from typing import Any

import torch

from snapcube.recon.stages import Iteration
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.linalg import largest_eigenvalue

Facts = dict[str, Any]


def instrument_facts(operator: Operator) -> Facts:
    """HH' is the diagonal R, so its entries are the squared singular values of H.

    Under real optics it is not diagonal. R is then a stand-in, and the null space is at least as
    large as stated.
    """
    gram, generator = operator.gram, torch.Generator().manual_seed(0)
    cube = torch.rand(operator.cube_shape, generator=generator, dtype=torch.float64).to(gram.device)
    image = operator.forward(cube)
    snapshot = torch.rand(image.shape, generator=generator, dtype=torch.float64).to(image)
    one, other = (image * snapshot).sum(), (cube * operator.adjoint(snapshot)).sum()
    lit = int((gram > 0).sum())
    rank = lit if operator.is_diagonal else int((image > 0).sum())
    diagonal, top = operator.is_diagonal, float(gram.max())
    if not diagonal:
        ones = torch.ones_like(image).float()
        top = largest_eigenvalue(
            lambda v: operator.forward(operator.adjoint(v)), lambda v: v, ones, 20
        )
    return {
        "diagonal": diagonal,
        "r_min": float(gram.min()),
        "r_min_lit": float(gram[gram > 0].min()),
        "r_max": float(gram.max()),
        "unlit_pixels": gram.numel() - lit,
        "voxels": cube.numel(),
        "null_space_dimension": max(0, cube.numel() - rank),
        "operator_norm": math.sqrt(top),
        "adjoint_error": float((one - other).abs() / one.abs()),
    }


def published_conditions(
    facts: Facts, last: Facts, residual_ratio: float, stage: Iteration, rho: float
) -> list[Facts]:
    """``last`` describes the prior at the last sigma, and ``rho`` is absolute.

    A hypothesis is True, False, or None where samples agree with it but nothing proves it.
    """
    least, most, onto = facts["r_min"], facts["r_max"], facts["null_space_dimension"] == 0
    seen, proved = last["residual_lipschitz_lower"], last["residual_lipschitz_upper"]

    def on_eps(name: str, threshold: float | None, hypotheses: dict[str, bool | None]) -> Facts:
        met = threshold is not None and seen < threshold
        below = None if met and (proved is None or proved >= threshold) else met
        hypotheses = {"D - I is eps-Lipschitz, with eps below the threshold": below, **hypotheses}
        return {
            "name": name,
            "quantity": "eps",
            "threshold": threshold,
            "measured": seen,
            "meets_threshold": met,
            "hypotheses": hypotheses,
            "guarantee": False,
        }

    qiu = {
        "HH' is diagonal": facts["diagonal"],
        "R > 0 everywhere": least > 0,
        "Rmax > Rmin": most > least,
        "H has no null space (not stated, but needed)": onto,
    }
    gap_threshold = math.sqrt(most / (most - least)) - 1 if most > least else None
    # The eps at which alpha * mu = eps / (1 + eps - 2 eps^2), with alpha = 1 / rho.
    mu = facts["r_min_lit"] if onto else 0.0
    b = rho / mu - 1 if mu else math.inf
    ryu_threshold = 2 / (b + math.sqrt(b * b + 8))
    plain = {"the solver is plain GAP": stage.is_plain_gap and not rho}
    accelerated = {"the solver is accelerated GAP": stage.has_dual and not rho}
    admm = {"the solver is ADMM": stage.has_dual}
    return [
        on_eps("Qiu et al., GAP", gap_threshold, qiu | plain),
        on_eps("Qiu et al., accelerated GAP", 1 - math.sqrt(1 - least / most), qiu | accelerated),
        on_eps("Ryu et al.", ryu_threshold, {"the data term is strongly convex": onto, **admm}),
        {
            "name": "Chan et al.",
            "quantity": "C, the largest |D(x) - x|^2 / (n sigma^2)",
            "threshold": None,
            "measured": residual_ratio,
            "meets_threshold": None,
            "hypotheses": {
                "some C bounds the denoiser at every input": None,
                "the data term's gradient is bounded": False,
                "rho grows whenever the residual fails to shrink": False,
                **admm,
            },
            "guarantee": False,
        },
    ]
