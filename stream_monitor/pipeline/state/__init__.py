"""Engine states: their schema, their arrays in memory, and their stored format."""
