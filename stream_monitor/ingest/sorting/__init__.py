"""Sort records into processing order, with one block of engines in memory at a time."""
