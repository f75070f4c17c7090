"""Change labels, and take changes back. Every change to a held item's label passes through here."""

from collections.abc import Mapping
from datetime import UTC, datetime

from everlearn.errors import EverlearnError
from everlearn.indexing.database import Database, count_items
from everlearn.indexing.results import Labelling, LabelSource

CHANGES_KEPT, CHANGES_KEPT_PER_ITEM = 100_000, 8
"""The oldest labellings are forgotten once the history holds more changes than their sum."""


def set_labels(
    db: Database, labels: Mapping[int, str | None], source: LabelSource, grouping: int | None = None
) -> int:
    """Give each item its label, as one labelling, and count those that it changed."""
    if not labels:
        return 0
    time = datetime.now(UTC).isoformat(timespec="seconds")
    number = db.execute("INSERT INTO labellings VALUES (NULL, ?, ?, 0)", (time, source)).lastrowid
    changes = [(item, label, source, grouping) for item, label in labels.items()]
    count = db.executemany(
        f"""INSERT INTO history SELECT {number}, number, label, label_source, label_grouping
        FROM items WHERE number = ? AND (label, label_source, label_grouping) IS NOT (?, ?, ?)""",
        changes,
    ).rowcount
    db.executemany(
        "UPDATE items SET label = ?, label_source = ?, label_grouping = ? WHERE number = ?",
        ((*change[1:], change[0]) for change in changes),
    )
    db.execute("UPDATE labellings SET count = ? WHERE number = ?", (count, number))
    db.execute("DELETE FROM labellings WHERE number = ? AND count = 0", [number])
    _forget_oldest(db)
    return count


def pass_label(db: Database, item: int, heir: int) -> None:
    """Give `heir` the label of `item` and its history. This is no labelling, so none to undo."""
    db.execute(
        """UPDATE items SET (label, label_source, label_grouping) = (
            SELECT label, label_source, label_grouping FROM items WHERE number = ?
        ) WHERE number = ?""",
        [item, heir],
    )
    # They swap, so that the heir's own history goes when `item` is deleted.
    for old, new in ((item, -1), (heir, item), (-1, heir)):
        db.execute("UPDATE history SET item = ? WHERE item = ?", [new, old])


def history(db: Database) -> list[Labelling]:
    """The labellings that can be undone, newest first."""
    return [Labelling(*row) for row in db.execute("SELECT * FROM labellings ORDER BY number DESC")]


def undo_last(db: Database) -> int:
    """Take the last labelling back, and count the items that it had changed."""
    (last,) = db.execute("SELECT max(number) FROM labellings").fetchone()
    if last is None:
        raise EverlearnError(
            "No labelling is left to undo. To undo an upgrade, use 'everlearn rollback'."
        )
    count = db.execute(
        """UPDATE items SET (label, label_source, label_grouping) = (
            SELECT label, label_source, label_grouping FROM history
            WHERE labelling = :last AND item = number
        ) WHERE number IN (SELECT item FROM history WHERE labelling = :last)""",
        {"last": last},
    ).rowcount
    db.execute("DELETE FROM history WHERE labelling = ?", [last])
    db.execute("DELETE FROM labellings WHERE number = ?", [last])
    return count


def _forget_oldest(db: Database) -> None:
    if db.execute("SELECT total(count) FROM labellings").fetchone()[0] <= CHANGES_KEPT:
        return
    (newest_forgotten,) = db.execute(
        """SELECT max(number) FROM (
            SELECT number, sum(count) OVER (ORDER BY number DESC) AS kept FROM labellings
        ) WHERE kept > ?""",
        [CHANGES_KEPT + CHANGES_KEPT_PER_ITEM * count_items(db)],
    ).fetchone()
    db.execute("DELETE FROM history WHERE labelling <= ?", [newest_forgotten])
    db.execute("DELETE FROM labellings WHERE number <= ?", [newest_forgotten])
