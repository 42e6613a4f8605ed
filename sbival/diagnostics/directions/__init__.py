"""Errors in directions that are no single parameter: oblique ones, and the scales of a field."""
