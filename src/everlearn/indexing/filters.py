"""Choose items by an SQL expression over their columns and metadata."""

import re
import sqlite3

from everlearn.errors import EverlearnError, first_line
from everlearn.indexing.database import Database, storable

OWN_COLUMNS = ("id", "label", "label_source", "text", "cluster", "metadata")
READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
LONGEST_VALUE = 2**26


def items_where(db: Database, expression: str) -> list[int]:
    """The numbers of the items for which it is true, ascending."""
    expression, types = storable(expression), _metadata_types(db)
    columns = [*OWN_COLUMNS, *types]
    # SQLite takes an unknown name in double quotes for a text, and would match nothing in silence.
    for quoted in re.findall(r"""'[^']*'|"((?:[^"]|"")+)\"""", expression):
        if quoted and quoted.replace('""', '"').lower() not in map(str.lower, columns):
            raise _refusal(f"no such column: {quoted}", columns)
    used = [name for name in types if name.replace('"', '""').lower() in expression.lower()]
    fields = [*OWN_COLUMNS, *(_field(name, types[name]) for name in used)]
    query = f"""
        SELECT "#" FROM (SELECT number AS "#", {", ".join(fields)} FROM whole_items) AS items
        WHERE ({expression}\n) ORDER BY 1
    """
    db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action not in READING))
    longest = db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LONGEST_VALUE)
    try:
        return [row[0] for row in db.execute(query, used)]
    except (sqlite3.Error, ValueError) as error:
        raise _refusal(first_line(error), columns) from None
    finally:
        db.set_authorizer(None)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)


def _metadata_types(db: Database) -> dict[str, str]:
    query = """
        SELECT key, iif(max(type IN ('text', 'array', 'object')), 'TEXT', 'NUMERIC')
        FROM items, json_each(metadata) GROUP BY key
    """
    return {name: kind for name, kind in db.execute(query) if name.lower() not in OWN_COLUMNS}


def _field(name: str, kind: str) -> str:
    """The cast makes `year = '2026'` and `year = 2026` mean the same."""
    quoted = name.replace('"', '""')
    return f'CAST((SELECT value FROM json_each(metadata) WHERE key = ?) AS {kind}) AS "{quoted}"'


def _refusal(problem: str, columns: list[str]) -> EverlearnError:
    return EverlearnError(
        f"--where cannot be used ({problem}). Give one SQL condition, with texts in single quotes, "
        f"such as: label = 'cat' AND cluster > 2. The columns are: {', '.join(columns)}."
    )
