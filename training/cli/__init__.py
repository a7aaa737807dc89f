"""The `stream-monitor-train` command line, with one module for each command."""

from training.cli.application import main

__all__ = ["main"]
