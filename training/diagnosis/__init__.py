"""Fit the Bayesian network of the diagnosis stage. `fit.fit_network` is the entry point."""
