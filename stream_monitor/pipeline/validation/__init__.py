"""Validation: exclude each sensor that cannot be trusted, with the reason."""
