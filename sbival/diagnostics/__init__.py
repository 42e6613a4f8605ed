"""Judging arrays: quantities, ranks, tests and the report."""
