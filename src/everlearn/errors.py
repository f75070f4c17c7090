"""The errors a user can act on. Anything else that is raised is a fault of ours."""


class EverlearnError(Exception):
    """A mistake in the input or the settings. The message names the cause and the remedy."""


class UnreadableItem(EverlearnError):
    """One item cannot be used. The others can."""


class UnsuitablePair(EverlearnError):
    """A strategy that makes no sense with a method. A sweep leaves the pair out."""


class Diverged(EverlearnError):
    """Training stopped being finite. A sweep goes on with its other runs."""


def first_line(error: BaseException) -> str:
    """The part of a library's error that is worth quoting in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
