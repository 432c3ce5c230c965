description: DeSCI (Liu et al. 2019), low rank on patches matched across space and planes.
follows: gap-tv
stages:
  - solver: admm
    steps: 70
    average: 0.3
    sigma: {start: 0.06, stop: 0.018}
    noise: {sigma: 0.1, rho: 10}
    prior: {name: wnnm, patch: 9, stride: 8, members: 72, window: 16, depth: 7}
