"""Testing whether chains of an MCMC kernel keep the joint law of parameters and data."""
