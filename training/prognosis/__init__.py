"""Fit the remaining-life model to a fleet's removals. `fit.fit_life` is the entry point."""
