description: Non-local low tensor-train rank with 3-D TV (Wang, Han, Wang and Zhao).
follows: gap-tv
spectral:
  - solver: admm
    steps: 40
    sigma: {start: 0.1, stop: 0.03}
    rho: 0.0003
    noise: &noise {sigma: 0.1, rho: 5}
    subspace: {spectra: 8, colour: 1.2, decay: 0.3}
    prior: &prior
      - {name: nltt, unfoldings: [3, 3, 60], stride: 7, members: 24}
      - {name: diffusion, repeats: 1, step: 0.02, across: 0.1}
  - solver: admm
    steps: 40
    average: 0.5
    sigma: {start: 0.035, stop: 0.015}
    rho: 0.0003
    noise: *noise
    subspace: {spectra: 10, colour: 1.1, decay: 0.3, learn: 0.95}
    prior: *prior
video:
  - {solver: admm, steps: 50, average: 0.3, sigma: {start: 0.1, stop: 0.03}, noise: *noise, prior: *prior}
