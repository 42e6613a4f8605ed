"""Jitted array maths, with no I/O and no messages."""
