"""The errors a user can act on. Anything else that is raised is a fault of ours."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

REMEDIES = {
    **dict.fromkeys(
        (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Make more free space there, then try again."
    ),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS), "Check the permissions, or choose another place."
    ),
}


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


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out. torch says so only in words, which differ between systems."""
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Report a full disk or a denied write as the user's to mend."""
    try:
        yield
    except EverlearnError:
        raise
    except Exception as error:
        # Libraries wrap the system's error in types of their own, but keep its words.
        code = next((code for code in REMEDIES if os.strerror(code) in str(error)), None)
        if code is None:
            raise
        cause = first_line(error)
        raise EverlearnError(f"Could not write {target} ({cause}). {REMEDIES[code]}") from error


def require(extra: str, *modules: str) -> None:
    """Refuse early if an optional part of the package is not installed."""
    for module in modules:
        if find_spec(module) is None:
            raise EverlearnError(
                f'This needs {module}. Install it with: pip install "everlearn[{extra}]"'
            )
