description: Approximate convolutional sparse coding, a small unrolled network.
follows: gap-tv
sd-cassi:
  - solver: gap
    momentum: 0.75
    steps: 50
    average: 0.2
    sigma: {start: 0.08, stop: 0.02}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 6, colour: 0.5, decay: 0.7}
    prior: &prior acsc
dd-cassi:
  - solver: gap
    momentum: 0.75
    steps: 50
    average: 0.2
    sigma: {start: 0.05, stop: 0.008}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 6, colour: 4.5, decay: 0.7}
    prior: *prior
video:
  - solver: admm
    steps: 36
    average: 0.5
    sigma: {start: 0.1, stop: 0.035}
    noise: {sigma: 0.1, rho: 5}
    prior: {name: across, planes: 2, differences: 0.85, prior: *prior}
