"""Readers of the files that other tools wrote.

`discovery` finds the files and picks a reader for each from `formats` or `tables`. `fits` reads and
joins the draws, and `matching` pairs them with the truths. `contract` says what a reader provides.
"""
