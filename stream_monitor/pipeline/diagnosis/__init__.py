"""Diagnosis: track the baselines of each engine, and infer what has shifted them."""
