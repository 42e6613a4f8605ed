"""Calling a sampler on simulated data."""
