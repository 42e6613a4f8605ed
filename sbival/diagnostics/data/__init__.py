"""Reducing data sets of any size to a few numbers, along which errors can be looked for."""
