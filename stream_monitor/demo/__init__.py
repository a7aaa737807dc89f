"""The demo: simulated fleets processed by the real worker, on an embedded broker."""
