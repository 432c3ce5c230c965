"""Reconstruct through a camera that snapcube has never heard of.

A computed-tomography imaging spectrometer (CTIS) has no mask. A crossed grating makes several
pictures of the scene, each with its spectrum smeared in another direction. They cannot show
the colour of a wide, even area, so the wall comes back with a tint.
"""

import numpy as np
from matplotlib.figure import Figure

import snapcube
from snapcube.cubes.synthetic import still_life


class Ctis:
    """Five pictures. In each, band p is displaced by p times that picture's direction."""

    cube_shape = (12, 96, 96)
    directions = ((0, 0), (0, 1), (1, 0), (1, 1), (1, -1))

    def forward(self, cube):
        return np.array([self.sheared(cube, way).sum(0) for way in self.directions])

    def adjoint(self, snapshot):
        cubes = (np.broadcast_to(picture, self.cube_shape) for picture in snapshot)
        return sum(map(self.sheared, cubes, -np.array(self.directions), strict=True))

    def sheared(self, cube, way):
        return np.array([np.roll(band, p * np.array(way), (0, 1)) for p, band in enumerate(cube)])


camera = Ctis()
print(f"Dot test: {snapcube.dot_test(camera):.0e}")
scene = still_life(np.linspace(450, 650, 12), (96, 96))
snapshot = camera.forward(scene.values)
cube = scene.copy(data=snapcube.solve(snapshot, camera).cube)
score = snapcube.evaluate(cube, scene)["psnr_db"]

figure = Figure((12, 2.1), layout="constrained")
pictures = {
    "Scene": snapcube.true_colour(scene, 0.8),
    "The five pictures": np.hstack(snapshot),
    f"Result, {score:.1f} dB": snapcube.true_colour(cube, 0.8),
}
panels = figure.subplots(1, 3, width_ratios=[1, 5, 1])
for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
    axes.imshow(picture, cmap="gray")
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("own-operator.png", dpi=90)
