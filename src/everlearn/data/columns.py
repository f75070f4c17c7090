"""Which column of a table is which."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from everlearn.data.dataset import Modality
from everlearn.errors import EverlearnError

ITEM_NAMES = {
    "image": ("image", "img", "path", "file", "filename", "file_name"),
    "audio": ("audio", "path", "file", "filename", "file_name"),
    "text": ("text", "sentence", "content", "caption"),
}
LABEL_NAMES = ("label", "fine_label", "labels", "category", "class", "intent", "target")
ID_NAMES = ("id", "_id", "uid", "uuid")


@dataclass(frozen=True)
class Roles:
    item: str
    label: str | None
    id: str | None


@dataclass(frozen=True)
class Columns:
    """The columns that the user named, if any."""

    text: str | None = None
    label: str | None = None
    id: str | None = None

    def count_known(self, names: Sequence[str], modality: Modality) -> int:
        """For how many of item, label and id there is a column among `names`."""
        roles = (
            [self.text] if self.text else ITEM_NAMES[modality],
            [self.label] if self.label else LABEL_NAMES,
            [self.id] if self.id else ID_NAMES,
        )
        return sum(_find(names, wanted) is not None for wanted in roles)

    def settle(
        self, table: str, names: Sequence[str], candidates: Sequence[str], modality: Modality
    ) -> Roles:
        """`candidates` are the columns whose type could hold the items."""

        def named(wanted: str) -> str:
            if (found := _find(names, [wanted])) is None:
                raise EverlearnError(f"{table} has no column '{wanted}'. It has: {listed}.")
            return found

        listed = ", ".join(names)
        label = named(self.label) if self.label else _find(names, LABEL_NAMES)
        others = [name for name in names if name != label]
        identifier = named(self.id) if self.id else _find(others, ID_NAMES)
        free = [name for name in candidates if name not in (label, identifier)]
        item = named(self.text) if self.text else _find(free, ITEM_NAMES[modality])
        if item is None and len(free) == 1:
            item = free[0]
        if item is None:
            remedy = "Name it with --text-column" if modality == "text" else f"Call it '{modality}'"
            raise EverlearnError(
                f"{table} has no obvious {modality} column among: {listed}. {remedy}."
            )
        if label is None or (label == item and not self.label):
            others = [name for name in names if name not in (item, identifier)]
            label = others[0] if len(others) == 1 else None
        return Roles(item, label, identifier)


def _find(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    plain = {name.strip().casefold(): name for name in reversed(names)}
    for name in wanted:
        if found := (name if name in names else plain.get(name.strip().casefold())):
            return found
    return None


def as_label(value: object) -> str | None:
    """Labels are compared as text, so that 3 in one file matches '3' in another."""
    if value is None or value != value:
        return None
    # pandas writes 3 as 3.0 once its column has a gap.
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(value).strip()) or None
