import sbival

sbival.tune_jax()
