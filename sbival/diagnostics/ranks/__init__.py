"""The rank tests of simulation-based calibration, their effect sizes and their power."""
