"""Bring up a rig that is not quite as it was drawn: python examples/lab_rig.py

It writes rig.png and rig.yaml. On a real bench, the frames that are simulated here come from files.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import snapcube
from snapcube.cubes.synthetic import still_life

drawing = snapcube.varied("lab-cassi", {"detector": {"photons": 30_000, "read_noise": 4}})
nm = np.array(drawing.spec.wavelengths)
scene = still_life(nm, (128, 128))
lamp = np.linspace(0.5, 1, len(nm))[:, None, None]

# What was built: the mask is out of place, the prism is strong, and the camera has an offset.
faults = {"mask.offset_px": [0.8, -1.3], "mask.rotation_deg": 0.3, "detector.dark_level": 200}
drawing = snapcube.varied(drawing, {"dispersion.extent_px": 56, "mask.scene_size": [128, 128]})
bench = snapcube.varied(drawing, faults | {"dispersion.scale": 1.03})
snapshot, white = (
    snapcube.simulate(lamp * values, bench)["snapshot"]
    for values in (scene.values, np.ones(scene.shape))
)

aligned = snapcube.calibrate(drawing, snapshot)
print(aligned)
ready = snapcube.calibrate(aligned.instrument, white=white).instrument
snapcube.save_instrument(ready, Path("rig.yaml"))

figure = Figure((12, 3.3), layout="constrained")
*panels, last = figure.subplots(1, 4)
steps = {"As drawn": drawing, "Aligned": aligned.instrument, "With a white reference": ready}
for axes, (title, instrument) in zip(panels, steps.items(), strict=True):
    result = snapcube.reconstruct(snapshot, instrument)
    axes.imshow(snapcube.true_colour(result["cube"], white=0.8))
    axes.set(
        title=f"{title}: {snapcube.evaluate(result, scene)['psnr_db']:.1f} dB", xticks=[], yticks=[]
    )
last.imshow(snapcube.true_colour(scene, white=0.8))
last.set(title="The scene's reflectance", xticks=[], yticks=[])
figure.savefig("rig.png", dpi=80)
