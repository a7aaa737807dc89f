"""The base classes of the failures that a user can correct, and of those that a retry can."""


class UserError(Exception):
    """Its message names the cause. The commands print it without a traceback."""


class TransientError(Exception):
    """A dependency, such as a schema registry, is unavailable. The input itself may be valid.

    The daemon discards its uncommitted work and retries, and never rejects a message for it.
    """
