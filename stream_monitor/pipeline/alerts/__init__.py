"""Alerts: rules on the outputs of the earlier stages, debouncing, and the messages."""
