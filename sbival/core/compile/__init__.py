"""All that touches JAX's tracing and compiling."""
