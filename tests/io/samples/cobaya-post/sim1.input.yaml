likelihood:
  gauss: true
params:
  a:
    prior:
      min: -5
      max: 7
    proposal: 1
    ref: 1
  b:
    prior:
      min: -1
      max: 11
    proposal: 1
    ref: 5
sampler:
  mcmc:
    max_samples: 20
    seed: 1
    temperature: 2
    measure_speeds: false
output: sim1
