"""Separate a video's background, and fill dead lines in a cube: python examples/low_rank.py

It writes low-rank.png.
"""

import numpy as np
from matplotlib.figure import Figure

import snapcube
from snapcube.cubes.synthetic import still_life

# A bright square crosses a still scene whose light flickers. With one frame a row, the scene has
# rank one, and the square is sparse.
rng = np.random.default_rng(0)
video = still_life([560], (64, 64)).values * rng.uniform(0.8, 1, (40, 1, 1))
for time, frame in enumerate(video):
    frame[20 + time // 2 :][:9, time + 5 : time + 14] = 1
background, moving = (
    part.reshape(video.shape) for part in snapcube.robust_pca(video.reshape(40, -1))
)

# A pushbroom's dead elements leave lines in single bands. With one band a row, the rank is low.
cube = still_life(range(400, 701, 10), (64, 64)).values
damaged = np.where(rng.random((31, 1, 64)) < 0.12, np.nan, cube)
mended = snapcube.complete_matrix(damaged.reshape(31, -1)).reshape(cube.shape)
print(f"The dead lines are filled to {np.abs(mended - cube).max():.1e}.")

pictures = {
    "A frame": video[20],
    "Its background": background[20],
    "What moves": moving[20],
    "A band with dead lines": damaged[15],
    "Completed": mended[15],
}
figure = Figure((12, 2.7), layout="constrained")
for axes, (title, picture) in zip(figure.subplots(1, 5), pictures.items(), strict=True):
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
    axes.set(title=title, xticks=[], yticks=[], facecolor="red")
figure.savefig("low-rank.png", dpi=80)
