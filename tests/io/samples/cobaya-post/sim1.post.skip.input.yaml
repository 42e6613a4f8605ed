theory: null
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
    sampler_type: mcmc
    supports_periodic_params: true
    burn_in: 0
    max_tries: 40d
    covmat: null
    covmat_params: null
    proposal_scale: 2.4
    output_every: 60s
    learn_every: 40d
    temperature: 2
    learn_proposal: true
    learn_proposal_Rminus1_max: 2.0
    learn_proposal_Rminus1_max_early: 30.0
    learn_proposal_Rminus1_min: 0.0
    max_samples: 20
    Rminus1_stop: 0.01
    Rminus1_cl_stop: 0.2
    Rminus1_cl_level: 0.95
    Rminus1_single_split: 4
    measure_speeds: false
    oversample_power: 0.4
    oversample_thin: true
    drag: false
    blocking:
    - - 1
      - - a
        - b
    callback_function: null
    callback_every: null
    seed: 1
    check_every: null
    oversample: null
    drag_limits: null
    fallback_covmat_scale: 4
    version: 3.6.2
post:
  suffix: skip
  skip: 0.3
  add:
    likelihood:
      tilt:
        type: []
        speed: -1
        stop_at_error: false
        version: null
        external: 'lambda a: -0.1*a'
    params: {}
output: sim1.post.skip
version: 3.6.2
