"""Simulated fleets: faults, normal wear, and the resulting readings."""
