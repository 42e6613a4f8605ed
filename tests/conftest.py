import matplotlib

import sbival

matplotlib.use("agg")
sbival.tune_jax()
