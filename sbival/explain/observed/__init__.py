"""The answer for observed data, from its three tests."""
