"""Derive what a table does not state: events, cycle numbers and flight snapshots."""
