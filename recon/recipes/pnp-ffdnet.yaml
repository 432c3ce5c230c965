description: Plug-and-play with FFDNet on each plane (Yuan, Liu, Suo and Dai 2020), after gap-tv.
follows: gap-tv
stages:
  - solver: admm
    steps: 40
    average: 0.7
    sigma: {start: 0.12, stop: 0.03}
    noise: {sigma: 0.1, rho: 1}
    prior: ffdnet
