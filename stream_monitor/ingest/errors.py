"""Errors that abort a load. An error in a single row is a `RowError`, and does not."""

from stream_monitor.errors import UserError


class InputError(UserError):
    """An input file cannot be loaded."""


class ColumnBindingError(InputError):
    """A table lacks a required column. A workbook's other sheets may still be usable."""


class MappingError(UserError):
    """A mapping file is unreadable or invalid."""
