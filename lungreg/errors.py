"""The errors that reach a user as one message, without a traceback."""


class LungRegError(Exception):
    """A job could not be done. The message names the cause, in words that suit any interface.

    `option` is the job's option that would mend it. The command adds its flag, and the panel its label.
    """

    def __init__(self, *message: object, option: str | None = None) -> None:
        super().__init__(*message)
        self.option = option


class InputError(LungRegError, ValueError):
    """A scan, mask, table or setting cannot be used."""


class OutputError(LungRegError):
    """A result could not be written. Whatever was there before is untouched."""


class FailedChecksError(LungRegError):
    """A result that failed its checks was about to be passed on."""
