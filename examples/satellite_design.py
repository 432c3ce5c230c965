"""Which mask and exposure should a satellite have, if a longer exposure also smears the ground?

    python examples/satellite_design.py [SCENE...]

It writes satellite.png. With no scenes, it draws one.
"""

import sys

import numpy as np

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.pipelines.ranking import ranked, sweep_figure

drawn = still_life(np.linspace(400, 700, 32), (96, 96)).assign_coords(
    wavelength=("band", np.linspace(450, 900, 32))
)
scenes = [snapcube.open_cube(path) for path in sys.argv[1:]] or [drawn]

# The ground moves a pixel for each 10,000 photons that the exposure collects.
pixels, results = [0.1, 0.5, 2, 8, 32], []
for smear in pixels:
    changes = {
        "optics.motion.pixels": smear,
        "detector": {"photons": 10_000 * smear, "read_noise": 5},
    }
    instrument = snapcube.varied("satellite-cassi", changes | {"optics.blur_px": 0.3})
    grid = {"optics.motion.pixels": [smear], "mask.pattern": ["bernoulli", "blue-noise"]}
    results.append(snapcube.sweep(scenes, instrument, grid, recipe="fast", seeds=2))

result = results[0]
for more in results[1:]:
    result = result.combine_first(more)
print("The best design:", ranked(result)[0])
sweep_figure(result).savefig("satellite.png", dpi=80)
