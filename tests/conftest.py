import jax
import matplotlib

import sbival

matplotlib.use("agg")
sbival.tune_jax()
# The commands turn the cache on, and tests must not write to the home folder.
jax.config.update("jax_enable_compilation_cache", False)
