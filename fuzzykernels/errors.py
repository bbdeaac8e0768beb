"""The error that commands report as one message, with no traceback."""


class UserError(ValueError):
    """A mistake in a user's files, flags or set-up. The message names the cause and the cure."""
