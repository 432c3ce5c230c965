description: Convolutional sparse coding, by ADMM.
follows: gap-tv
spectral:
  - solver: gap
    momentum: 0.85
    steps: 40
    average: 0.2
    sigma: {start: 0.04, stop: 0.008}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 6, colour: 0.5, decay: 0.7}
    prior: &prior {name: csc, steps: 5, strength: 2, beta: 7.5, smoothness: 8, rho: 1.9}
video:
  - solver: admm
    steps: 36
    average: 0.5
    sigma: {start: 0.1, stop: 0.005}
    noise: {sigma: 0.1, rho: 5}
    prior: {name: across, planes: 2, differences: 0.9, prior: *prior}
