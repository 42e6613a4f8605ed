"""Running all the diagnostics, and joining their p-values into one."""
