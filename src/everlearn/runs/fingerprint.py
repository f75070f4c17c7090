"""Fingerprint the code of a run's components, so that a sweep can tell when it has changed.

It reads the code as loaded, not its files: a notebook's class has no file, and an edited file may
not be what is running. Comments and layout do not count.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

PYTHON = sys.implementation.cache_tag
"""Fingerprints from different versions of Python cannot be compared."""
FOLLOWED = ("everlearn.methods", "everlearn.strategies", "everlearn.losses")
LIBRARIES = {"everlearn", "numpy", "pydantic", "timm", "torch", "torchvision", "transformers"}


def fingerprint(*components: Any) -> str:
    """Digest classes and functions, their bases, and the functions and constants that they use."""
    digest, seen = hashlib.sha256(), set()
    waiting: list[Any] = list(components)
    while waiting:
        value = waiting.pop()
        if isinstance(value, int | float | str | bytes | None):
            digest.update(repr(value).encode())
        elif isinstance(value, tuple | frozenset):
            waiting += value if isinstance(value, tuple) else sorted(value, key=repr)
        elif (callable(value) or inspect.isroutine(value)) and id(value) not in seen:
            seen.add(id(value))
            waiting += _parts(inspect.unwrap(value))
        elif isinstance(value, property):
            waiting.append(value.fget)
    return f"{PYTHON} {digest.hexdigest()[:16]}"


def _parts(value: Any) -> Iterator[Any]:
    if not _is_followed(str(getattr(value, "__module__", ""))):
        return
    if inspect.isclass(value):
        yield value.__bases__
        yield from (
            (name, member)
            for name, member in vars(value).items()
            if not name.startswith("__") or inspect.isfunction(member)
        )
    elif inspect.isfunction(value):
        yield value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
        yield tuple(inspect.getclosurevars(value).nonlocals.values())
        for code in _nested(value.__code__):
            used = [value.__globals__.get(name) for name in code.co_names]
            modules = [m for m in used if inspect.ismodule(m) and _is_followed(m.__name__)]
            used += [vars(module).get(name) for module in modules for name in code.co_names]
            constants = [c for c in code.co_consts if c is not value.__doc__]
            yield code.co_code, code.co_names, *constants, *used


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_followed(module: str) -> bool:
    """A class that `exec` made claims to be built in."""
    is_library = module.partition(".")[0] in LIBRARIES | sys.stdlib_module_names
    return module.startswith(FOLLOWED) or module == "builtins" or not is_library
