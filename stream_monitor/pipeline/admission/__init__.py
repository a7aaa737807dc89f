"""Admission: assign each row of a batch to its engine and phase, and encode its event."""
