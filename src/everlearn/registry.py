"""Named components, so that a new one is a single file that registers itself."""

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

from everlearn.errors import EverlearnError
from everlearn.plugins.loading import load_plugins

Entry = TypeVar("Entry")
Registered = TypeVar("Registered", bound=Any)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> EverlearnError:
    names = sorted(known)
    guesses = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean '{guesses[0]}'?" if guesses else ""
    return EverlearnError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(names)}.")


class Registry(Generic[Entry]):
    """Components of one kind. Any look-up first loads the user's plugins, whatever it asks for."""

    def __init__(self, kind: str, spelling: str = ".+") -> None:
        self.kind, self._spelling = kind, spelling
        self._entries: dict[str, Entry] = {}

    def register(self, name: str) -> Callable[[Registered], Registered]:
        if not re.fullmatch(self._spelling, name):
            raise EverlearnError(f"A {self.kind} cannot be '{name}'. Use letters, digits and _.")

        def add(entry: Registered) -> Registered:
            self._entries[name] = entry
            return entry

        return add

    def __getitem__(self, name: str) -> Entry:
        if name not in self:
            unknown = unknown_name(self.kind, name, self)
            raise EverlearnError(f"{unknown} For one of your own, pass --plugin FILE.")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        load_plugins()
        return iter(self._entries)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        load_plugins()
        return name in self._entries
