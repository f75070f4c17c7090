"""Find, show and delete items."""

import json
import os
from collections.abc import Iterable, Sequence
from sqlite3 import Row
from typing import Any

from everlearn.errors import EverlearnError
from everlearn.indexing.database import Database, storable
from everlearn.indexing.results import Item
from everlearn.storage import absolute

LONGEST_TEXT_SHOWN = 2**16
SHOWN = f"id, label, label_source, substr(text, 1, {LONGEST_TEXT_SHOWN}), cluster, metadata"
AMONG = "IN (SELECT value FROM json_each(?))"
"""Tests against a list of any length, which `listed` makes one parameter of."""


def listed(numbers: Iterable[int]) -> list[str]:
    return [json.dumps(list(numbers))]


def shown(row: Row) -> dict[str, Any]:
    """An Item's fields, from a row that starts with SHOWN."""
    fields = dict(zip(Item.__match_args__, row, strict=False))
    return fields | {"metadata": json.loads(row["metadata"]) if row["metadata"] else {}}


def list_items(db: Database, numbers: Sequence[int] | None) -> list[Item]:
    where, values = ("", []) if numbers is None else (f"WHERE number {AMONG}", listed(numbers))
    rows = db.execute(f"SELECT {SHOWN} FROM whole_items {where} ORDER BY number", values)
    return [Item(**shown(row)) for row in rows]


def items_named(db: Database, names: Sequence[str]) -> list[int]:
    """Each name is an id, or the path of a file, a table or a folder, which need not exist."""
    numbers: set[int] = set()
    for name in names:
        found = _with_id(db, name)
        if not found and name.strip():
            found = _with_id(db, absolute(name)) or _from_path(db, storable(absolute(name)))
        if not found:
            raise EverlearnError(
                f"The index has no item '{name}', so nothing was changed. Give an id as search "
                "shows it, or a path."
            )
        numbers.update(row[0] for row in found)
    return sorted(numbers)


def _with_id(db: Database, name: str) -> list[Row]:
    return db.execute("SELECT number FROM items WHERE id = ?", [storable(name)]).fetchall()


def _from_path(db: Database, path: str) -> list[Row]:
    def starts(column: str, prefix: str) -> str:
        return f"{column} BETWEEN :{prefix} AND :{prefix} || char(0x10FFFF)"

    query = f"""
        SELECT number FROM items
        WHERE {starts("id", "folder")} OR {starts("id", "table")}
            OR file = :path OR {starts("file", "folder")}
            OR origin IN (
                SELECT number FROM origins WHERE location = :path OR {starts("location", "folder")}
            )
    """
    names = {"path": path, "folder": path.rstrip(os.sep) + os.sep, "table": f"{path}#"}
    return db.execute(query, names).fetchall()


def delete_items(db: Database, numbers: Sequence[int]) -> None:
    """Delete items with their history. The store then erases the contents that none has."""
    db.execute(f"DELETE FROM items WHERE number {AMONG}", listed(numbers))
    if db.execute(f"DELETE FROM history WHERE item {AMONG}", listed(numbers)).rowcount:
        db.execute(
            "UPDATE labellings SET count = (SELECT count(*) FROM history WHERE labelling = number)"
        )
        db.execute("DELETE FROM labellings WHERE count = 0")
    db.execute(
        "DELETE FROM origins WHERE number NOT IN (SELECT origin FROM items WHERE origin NOTNULL)"
    )
