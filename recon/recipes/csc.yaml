description: Convolutional sparse coding, by a few steps of ADMM.
follows: gap-tv
sd-cassi:
  - solver: gap
    momentum: 0.7
    steps: 36
    average: 0.2
    sigma: {start: 0.28, stop: 0.02}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 5, colour: 0.35, decay: 0.7}
    prior: {name: csc, smoothness: 1, rho: 0.35, beta: 1.6}
dd-cassi:
  - solver: gap
    momentum: 0.7
    steps: 36
    average: 0.2
    sigma: {start: 0.12, stop: 0.01}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 7, colour: 3.5, decay: 0.7}
    prior: {name: csc, smoothness: 1, rho: 0.35, beta: 1.6}
video:
  - solver: admm
    steps: 36
    average: 0.5
    sigma: {start: 0.085, stop: 0.028}
    noise: {sigma: 0.1, rho: 5}
    prior: {name: across, planes: 2, differences: 0.87, prior: {name: csc, smoothness: 3, rho: 0.75, beta: 0.85}}
