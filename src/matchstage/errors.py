"""The one exception that callers are expected to catch."""


class InputError(ValueError):
    """A mistake in the input or the call. Its message names the cause and the fix."""
