"""PyMC models, and those that Bambi builds, as simulators with their samplers."""
