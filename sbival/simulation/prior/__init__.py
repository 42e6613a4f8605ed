"""The look at a run's first simulations, which shows whether its prior can be used."""
