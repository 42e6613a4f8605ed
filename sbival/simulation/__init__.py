"""Making runs: simulate data sets and fit each."""
