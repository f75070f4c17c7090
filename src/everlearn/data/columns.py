"""Which column of a table holds the items, which the labels and which the ids."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from everlearn.data.dataset import ModalityName
from everlearn.errors import EverlearnError

PATH_NAMES = ("path", "file", "filename", "filepath")
ITEM_NAMES = {
    "image": ("image", "img", *PATH_NAMES, "image_path", "img_path", "image_file"),
    "audio": ("audio", *PATH_NAMES, "audio_path", "audio_file", "audio_filepath"),
    "text": ("text", "sentence", "content", "caption"),
}
LABEL_NAMES = ("label", "fine_label", "labels", "category", "class", "intent", "target")
LABEL_NAMES_TOO = ("label_name", "label_text", "class_name", "class_label", "category_name")
ID_NAMES = ("id", "uid", "uuid")


class NoItemColumn(EverlearnError):
    """A table that holds something other than items. Among other tables, it is left out."""


@dataclass(frozen=True)
class Roles:
    """The columns that were settled on, as the table spells them."""

    item: str
    label: str | None
    id: str | None


@dataclass(frozen=True)
class Columns:
    """The columns that the user named, if any. For images and audio, `text` names the items'."""

    text: str | None = None
    label: str | None = None
    id: str | None = None

    def count_known(self, names: Sequence[str], modality: ModalityName) -> int:
        """For how many of item, label and id there is a column among `names`."""
        roles = (
            [self.text] if self.text else ITEM_NAMES[modality],
            [self.label] if self.label else LABEL_NAMES + LABEL_NAMES_TOO,
            [self.id] if self.id else ID_NAMES,
        )
        return sum(find_column(names, wanted) is not None for wanted in roles)

    def settle(
        self, table: str, names: Sequence[str], candidates: Sequence[str], modality: ModalityName
    ) -> Roles:
        """Give each role a column. `candidates` are those whose type could hold the items."""

        def named(wanted: str | None, error: type[EverlearnError] = EverlearnError) -> str | None:
            found = find_column(names, [wanted]) if wanted else None
            if wanted and not found:
                raise error(f"{table} has no column '{wanted}'. It has: {', '.join(names)}.")
            return found

        def without(columns: Sequence[str], *taken: str | None) -> list[str]:
            return [name for name in columns if name not in taken]

        item = named(self.text, NoItemColumn)
        label, key = named(self.label), named(self.id)
        label = label or find_column(without(names, item, key), LABEL_NAMES + LABEL_NAMES_TOO)
        key = key or find_column(without(names, item, label), ID_NAMES)
        # An id column that the user named may be the items' too, as paths often are.
        free = without(candidates, label, None if self.id else key)
        item = (
            item
            or find_column(without(names, label), [modality])
            or find_column(free, ITEM_NAMES[modality])
        )
        if not item and len(free := without(free, key)) != 1:
            remedy = "Name it with --text-column" if modality == "text" else f"Call it '{modality}'"
            raise NoItemColumn(
                f"{table} has no obvious {modality} column among: {', '.join(names)}. {remedy}."
            )
        return Roles(item or free[0], label, key)


def find_column(names: Sequence[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` that is there, whatever its letter case, blanks and underscores."""
    spelled = {_plain(name): name for name in reversed(names)}
    for name in wanted:
        if found := (name if name in names else spelled.get(_plain(name))):
            return found
    return None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold() or name


def as_label(value: object) -> str | None:
    """A label or id as text, so that 3 in one file matches '3' in another."""
    if value is None or value != value:
        return None
    text = str(value).strip()
    # pandas writes 3 as 3.0 once its column has a gap.
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text) if ".0" in text else text or None
