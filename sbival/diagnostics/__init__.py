"""Judging arrays: quantities, ranks, tests and the verdict, as numbers that `explain` words."""
