theory: {}
likelihood:
  gauss:
    type: []
    speed: -1
    stop_at_error: false
    version: null
    external: true
    input_params:
    - a
    - b
    output_params: []
  tilt:
    type: []
    speed: -1
    stop_at_error: false
    version: null
    external: 'lambda a: -0.1*a'
prior: {}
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
version: 3.6.2
output: sim1.post.skip
