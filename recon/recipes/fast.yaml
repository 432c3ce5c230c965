description: The best picture in a few hundredths of the usual time, with no neural network.
for_own_prior: pnp
finish: {steps: 40}

# Spectra: a guided subspace, from broad colour to fine. Each stage fits its basis afresh.
sd-cassi:
  - solver: gap
    steps: 22
    momentum: 0.945
    sigma: {start: 0.015, stop: 0.005}
    rho: 0.00065
    noise: &sd-noise {sigma: 0.06, rho: 20}
    subspace: &sd-subspace {colour: 1.1, decay: 0.8}
    prior: {name: guided, radius: 7, flatness: 0.013, edge: 0.005, steepest: 20, first: &tv {name: tv, sweeps: 1, smoothing: 0.08}}
  - solver: gap
    steps: 17
    momentum: 0.91
    sigma: {start: 0.005, stop: 0.0017}
    rho: 0.00065
    noise: *sd-noise
    subspace: *sd-subspace
    prior: {name: guided, radius: 3, flatness: 0.0105, edge: 0.005, steepest: 20, first: *tv}
  - solver: gap
    steps: 13
    momentum: 0.85
    sigma: {start: 0.0017, stop: 0.0006}
    rho: 0.00065
    noise: *sd-noise
    subspace: *sd-subspace
    prior: {name: guided, radius: 1.4, flatness: 0.008, edge: 0.005, steepest: 20, first: *tv}

dd-cassi:
  - solver: admm
    steps: 50
    sigma: {start: 0.022, stop: 0.0144}
    rho: 0.0008
    noise: &dd-noise {sigma: 0.03, rho: 3}
    subspace: {colour: 3.5, decay: 0.3}
    prior: {name: guided, radius: 9, flatness: 0.0144, edge: 0.0022, first: *tv}
  - solver: admm
    steps: 40
    sigma: {start: 0.0144, stop: 0.0093}
    rho: 0.0008
    noise: *dd-noise
    subspace: {colour: 1.95, decay: 0.3}
    prior: {name: guided, radius: 3.8, flatness: 0.0096, edge: 0.0024, first: *tv}
  - solver: admm
    steps: 30
    sigma: {start: 0.0093, stop: 0.006}
    rho: 0.0008
    noise: *dd-noise
    subspace: {colour: 1.1, decay: 0.3}
    prior: {name: guided, radius: 1.6, flatness: 0.0066, edge: 0.0026, first: *tv}

# Video: each frame by itself, to find the motion; then the detail that the frames have in common.
video:
  - solver: admm
    steps: 10
    sigma: {start: 0.1, stop: 0.06}
    noise: {sigma: 0.07, rho: 1.2, steps: 5}
    prior: {name: diffusion, repeats: 2, step: 0.8}
  - solver: admm
    steps: 4
    sigma: {start: 0.028, stop: 0.01}
    noise: {sigma: 0.12, rho: 60, steps: 2}
    prior: {name: diffusion, repeats: 1, step: 0.9, across: 0.35, shared: 0.37}

# An operator of the user's own: nothing is known of its planes, so they are only smoothed.
other:
  - solver: admm
    steps: 40
    sigma: {start: 0.15, stop: 0.015}
    rho: 0.001
    noise: {sigma: 0.1, rho: 10}
    prior: {name: diffusion, repeats: 2, step: 0.8, across: 0.3}
