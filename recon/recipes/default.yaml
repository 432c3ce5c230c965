description: An unfolded network. For spectra it and a little low rank refine the result of fast.
for_own_prior: pnp
follows: fast
finish: {steps: 100}
# For spectra, a stage with more spectral detail than fast has time for comes first.
sd-cassi:
  - solver: gap
    steps: 30
    momentum: 0.9
    sigma: {start: 0.002, stop: 0.0006}
    rho: 0.00065
    noise: {sigma: 0.06, rho: 20}
    subspace: {spectra: 12, colour: 1, decay: 0.8}
    prior: {name: guided, radius: 2, flatness: 0.008, edge: 0.005, steepest: 20, first: &tv {name: tv, sweeps: 1, smoothing: 0.08}}
  - {solver: spectral-network}
  - solver: gap
    momentum: 0.85
    steps: 22
    average: 0.3
    keep: 0.25
    sigma: {start: 0.012, stop: 0.005}
    rho: 0.00065
    noise: {sigma: 0.107, rho: 14}
    subspace: {spectra: 12, colour: 0.35, decay: 0.6, learn: 0.95}
    prior: {name: wnnm, joint: true, patch: 7, stride: 7, members: 20, window: 16}
  - {solver: spectral-network, views: 2, keep: 0.4}
dd-cassi:
  - solver: admm
    steps: 30
    sigma: {start: 0.01, stop: 0.005}
    rho: 0.0008
    noise: {sigma: 0.03, rho: 3}
    subspace: {spectra: 12, colour: 1.2, decay: 0.3}
    prior: {name: guided, radius: 2, flatness: 0.008, edge: 0.0025, first: *tv}
  - solver: admm
    steps: 24
    keep: 0.3
    sigma: {start: 0.05, stop: 0.02}
    rho: 0.0008
    noise: {sigma: 0.1, rho: 3}
    subspace: {spectra: 12, colour: 2, decay: 0.6}
    prior: {name: guided, radius: 2, flatness: 0.008, edge: 0.0025, first: ffdnet}
  - solver: gap
    momentum: 0.9
    steps: 24
    average: 0.3
    keep: 0.2
    sigma: {start: 0.009, stop: 0.005}
    rho: 0.0003
    noise: {sigma: 0.03, rho: 10}
    subspace: {spectra: 10, colour: 0.85, decay: 0.3, learn: 0.95}
    prior: {name: wnnm, joint: true, patch: 7, stride: 7, members: 16, window: 16}
  - {solver: spectral-network, views: 4, keep: 0.05}
video:
  - {solver: video-network, passes: 10}  # one view of ten stages, or two of five
other:
  - solver: admm
    steps: 30
    average: 0.3
    sigma: {start: 0.04, stop: 0.01}
    rho: 0.001
    noise: {sigma: 0.1, rho: 10}
    prior: {name: wnnm, patch: 9, stride: 8, members: 48, window: 16, depth: 7}
