"""Matching draws, truths and data across files. A wrong match would fail a correct sampler."""
