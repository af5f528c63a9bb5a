"""The exceptions that Foretell raises on purpose."""


class InputError(Exception):
    """A file, option or model that cannot be used. The message names the cause and the remedy."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        """Give a `remedy` apart if only some callers can follow it: a server has no flags."""
        super().__init__(f"{problem} {remedy}" if remedy else problem)
        self.problem, self.remedy = problem, remedy


class Stopped(KeyboardInterrupt):
    """Training was told to stop, and saved its state first. The message says how to go on."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
