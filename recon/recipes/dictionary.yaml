description: OMP on every patch, in a dictionary that K-SVD learned.
follows: gap-tv
sd-cassi:
  - solver: gap
    momentum: 0.9
    steps: 60
    average: 0.2
    sigma: {start: 0.04, stop: 0.008}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 6, colour: 0.5, decay: 0.7}
    prior: &prior {name: dictionary, stride: 3}
dd-cassi:
  - solver: gap
    momentum: 0.9
    steps: 60
    average: 0.2
    sigma: {start: 0.04, stop: 0.003}
    rho: 0.00065
    noise: {sigma: 0.1, rho: 15}
    subspace: {spectra: 6, colour: 5, decay: 0.7}
    prior: *prior
video:
  - solver: admm
    steps: 80
    average: 0.5
    sigma: {start: 0.085, stop: 0.044}
    noise: {sigma: 0.1, rho: 5}
    prior: {name: across, planes: 2, differences: 0.82, prior: *prior}
