likelihood:
  gauss: true
params:
  a:
    prior:
      min: -5
      max: 7
    proposal: 1
    latex: \alpha
  b:
    prior:
      min: -1
      max: 11
    proposal: 1
  c:
    derived: 'lambda a,b: a+b'
sampler:
  mcmc:
    max_samples: 20
    seed: 1
output: sim1
