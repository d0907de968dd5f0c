"""The errors that reach a user as one message, without a traceback."""


class LungRegError(Exception):
    """A job could not be done. The message names the cause."""


class InputError(LungRegError, ValueError):
    """A scan, mask, table or setting cannot be used."""


class OutputError(LungRegError):
    """A result could not be written. Whatever was there before is untouched."""


class FailedChecksError(LungRegError):
    """A result that failed its checks was about to be passed on."""
