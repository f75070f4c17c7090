"""The SQLite file that holds all of an index but its vectors and encoders."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from everlearn.errors import EverlearnError, first_line

DATABASE = "items.sqlite"
LONGEST_WAIT_SECONDS = 600

Database = sqlite3.Connection

SCHEMA = """
CREATE TABLE header (revision INTEGER, grouping INTEGER, states TEXT);
INSERT INTO header VALUES (0, 0, '[]');

-- What is embedded. Items with equal content share a row, and so a vector.
CREATE TABLE contents (number INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB UNIQUE, text TEXT);
-- The folders and tables that items came from.
CREATE TABLE origins (
    number INTEGER PRIMARY KEY, location TEXT, columns TEXT, UNIQUE (location, columns)
);
CREATE TABLE items (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    is_own_id INTEGER,  -- it comes from the user's id column
    content INTEGER NOT NULL,
    origin INTEGER,
    file TEXT,
    file_stamp BLOB,  -- while it holds, the file need not be read
    label TEXT,
    label_source TEXT,  -- user, data or cluster
    label_grouping INTEGER,  -- for a cluster's name, the grouping that it belonged to
    data_label TEXT,  -- what the data said last, so that saying it again changes nothing
    cluster INTEGER,
    closeness REAL,  -- to the cluster's centre
    metadata TEXT
);
CREATE INDEX items_by_content ON items (content);
CREATE INDEX items_by_file ON items (file) WHERE file IS NOT NULL;
CREATE VIEW whole_items AS
    SELECT items.*, digest, text, location, columns FROM items
    JOIN contents ON contents.number = content LEFT JOIN origins ON origins.number = origin;

CREATE TABLE labellings (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT, source TEXT, count INTEGER
);
-- What each item had before a labelling.
CREATE TABLE history (
    labelling INTEGER, item INTEGER, label TEXT, label_source TEXT, label_grouping INTEGER,
    PRIMARY KEY (labelling, item)
) WITHOUT ROWID;

-- Contents that no item has any more, until their vectors are erased.
CREATE TABLE discarded (content INTEGER PRIMARY KEY);
CREATE TRIGGER on_removal AFTER DELETE ON items BEGIN
    INSERT OR IGNORE INTO discarded SELECT old.content
    WHERE NOT EXISTS (SELECT 1 FROM items WHERE content = old.content);
END;
CREATE TRIGGER on_edit AFTER UPDATE OF content ON items BEGIN
    INSERT OR IGNORE INTO discarded SELECT old.content
    WHERE NOT EXISTS (SELECT 1 FROM items WHERE content = old.content);
    DELETE FROM discarded WHERE content = new.content;
END;
CREATE TRIGGER on_adding AFTER INSERT ON items BEGIN
    DELETE FROM discarded WHERE content = new.content;
END;
"""


@contextmanager
def connected(folder: Path, may_create: bool = False) -> Iterator[Database]:
    """A connection of the caller's own, so that threads share nothing."""
    address = f"{(folder / DATABASE).as_uri()}?mode={'rwc' if may_create else 'rw'}"
    try:
        opened = sqlite3.connect(address, LONGEST_WAIT_SECONDS, isolation_level=None, uri=True)
        with closing(opened) as db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA trusted_schema = OFF")
            yield db
    except sqlite3.DatabaseError as error:
        raise unusable(folder, error) from error


def unusable(folder: Path, error: Exception) -> EverlearnError:
    return EverlearnError(
        f"The index {folder} cannot be read or written ({first_line(error)}). Check the free space "
        "and the permissions; if it is damaged, restore a backup."
    )


def storable(text: str) -> str:
    """Escape what is not valid Unicode, as a file's name may be."""
    return text.encode(errors="backslashreplace").decode()


def origin_number(db: Database, location: str | None, columns: str) -> int | None:
    if location is None:
        return None
    origin = (storable(location), columns)
    db.execute("INSERT OR IGNORE INTO origins (location, columns) VALUES (?, ?)", origin)
    found = db.execute("SELECT number FROM origins WHERE location = ? AND columns = ?", origin)
    return int(found.fetchone()[0])


def count_items(db: Database) -> int:
    return int(db.execute("SELECT count(*) FROM items").fetchone()[0])
