"""The one exception that Foretell raises on purpose."""


class InputError(Exception):
    """A file, option or model that cannot be used. The message names the cause and the remedy."""
