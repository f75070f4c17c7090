"""Named components, so that a new one is a single file that registers itself."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

from everlearn.errors import EverlearnError

Entry = TypeVar("Entry")
Registered = TypeVar("Registered", bound=Any)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> EverlearnError:
    names = sorted(known)
    guesses = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean '{guesses[0]}'?" if guesses else ""
    return EverlearnError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(names)}.")


class Registry(Generic[Entry]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._entries: dict[str, Entry] = {}

    def register(self, name: str) -> Callable[[Registered], Registered]:
        def add(entry: Registered) -> Registered:
            self._entries[name] = entry
            return entry

        return add

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            raise unknown_name(self.kind, name, self._entries)
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries
