"""The papers' protocols, their baselines, and backtests."""
