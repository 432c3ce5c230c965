"""How exactly must the mask be mounted, and the dispersion be known?

    python examples/tolerances.py [SCENE...]

It writes tolerances.png. With no scenes, it draws one.
"""

import sys

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.pipelines.ranking import sweep_figure

scenes = [snapcube.open_cube(path) for path in sys.argv[1:]]
scenes = scenes or [still_life(range(400, 701, 10), (64, 96))]

errors = {"mask.rotation_deg": [0, 0.1, 0.3, 1], "dispersion.scale": [1, 1.005, 1.02]}
result = snapcube.sweep(scenes, "lab-cassi", perturb=errors, recipe="fast", seeds=2)

psnr = result["psnr_db"].mean(("scene", "seed"))
print("Loss in dB:", (psnr[0, 0] - psnr).round(1).to_pandas(), sep="\n")
sweep_figure(result).savefig("tolerances.png", dpi=80)
