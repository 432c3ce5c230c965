description: default, then non-local low rank. It takes 7 to 30 times as long.
for_own_prior: pnp
follows: default
finish: {steps: 250}

# Spectra: groups of patches in a subspace that the estimate gives, and the network again.
sd-cassi:
  - solver: gap
    momentum: 0.87
    steps: 60
    average: 0.45
    keep: 0.28
    sigma: {start: 0.016, stop: 0.0059}
    rho: 0.00065
    noise: {sigma: 0.08, rho: 14}
    subspace: {spectra: 14, colour: 0.31, decay: 0.6, learn: 0.95}
    prior: {name: wnnm, joint: true, patch: 7, stride: 6, members: 56}
  - &network {solver: spectral-network, views: 4, keep: 0.5}
  - solver: gap
    momentum: 0.87
    steps: 50
    average: 0.45
    keep: 0.3
    sigma: {start: 0.014, stop: 0.002}
    rho: 0.00065
    noise: {sigma: 0.055, rho: 14}
    subspace: {spectra: 14, colour: 0.3, decay: 0.4, learn: 0.95}
    prior: {name: wnnm, joint: true, patch: 5, stride: 4, members: 56}
  - *network
dd-cassi:
  - solver: admm
    steps: 80
    average: 0.5
    keep: 0.29
    sigma: {start: 0.039, stop: 0.028}
    rho: 0.0003
    noise: {sigma: 0.1, rho: 3}
    subspace: {spectra: 12, colour: 1.35, decay: 0.3, learn: 0.95, local_px: 128}
    prior: {name: wnnm, joint: true, patch: 8, stride: 7, members: 28}
  - *network
  - solver: gap
    momentum: 0.92
    steps: 70
    average: 0.4
    keep: 0.21
    sigma: {start: 0.0058, stop: 0.0033}
    rho: 0.0003
    noise: {sigma: 0.03, rho: 10}
    subspace: {spectra: 16, colour: 0.92, decay: 0.3, learn: 0.95}
    prior: {name: wnnm, joint: true, patch: 6, stride: 6, members: 32}
  - *network

# Video: groups that follow the motion through all frames, wherever the network is in doubt.
video:
  - {solver: video-network, views: 4}
  - solver: admm
    when: clean
    steps: 72
    average: 0.4
    doubt: 6
    sigma: {start: 0.06, stop: 0.012}
    noise: {sigma: 0.1, rho: 10}
    prior: {name: wnnm, patch: 10, stride: 9, members: 48, window: 16, depth: 7}
  - solver: admm
    when: noisy
    steps: 18
    average: 0.6
    keep: 0.25
    sigma: {start: 0.06, stop: 0.04}
    noise: {sigma: 0.1, rho: 120}
    prior: {name: wnnm, patch: 11, stride: 9, members: 72, window: 16, depth: 7}

other:
  - solver: admm
    steps: 60
    average: 0.4
    sigma: {start: 0.03, stop: 0.006}
    rho: 0.001
    noise: {sigma: 0.1, rho: 10}
    prior: {name: wnnm, patch: 7, stride: 5, members: 56, window: 16, depth: 7}
