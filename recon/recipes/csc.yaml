description: Convolutional sparse coding, by ADMM.
follows: gap-tv
spectral:
  - solver: gap
    momentum: 0.8
    steps: 30
    average: 0.2
    sigma: {start: 0.032, stop: 0.0035}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 5, colour: 0.29, decay: 0.7}
    prior: {name: csc, smoothness: 5.6, rho: 3.7}
video:
  - solver: admm
    steps: 36
    average: 0.5
    sigma: {start: 0.1, stop: 0.005}
    noise: {sigma: 0.1, rho: 5}
    prior: {name: across, planes: 2, differences: 0.9, prior: csc}
