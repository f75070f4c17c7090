"""Turn an index of format version 1, which kept a LanceDB table for each state, into version 2.

The new files are written beside the old ones, which are deleted only after index.json has changed.
"""

import json
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from everlearn import storage
from everlearn.data.stamps import HALF, UNKNOWN
from everlearn.data.vectors import as_matrix
from everlearn.errors import EverlearnError, first_line
from everlearn.indexing.clusters import assign_clusters
from everlearn.indexing.database import DATABASE, Database, origin_number
from everlearn.indexing.originals import digest_of
from everlearn.indexing.snapshot import migrate_encoder
from everlearn.indexing.states import MAPPED, ROWS_AT_ONCE, TRUE, State, Vectors, new_name
from everlearn.indexing.store import INDEX_FORMAT, Store
from everlearn.progress import log

LONGEST_TEXT = 2**16
"""Version 1 cut texts here."""


def migrate(store: Store) -> None:
    try:
        with storage.locked(store.folder, wait=True):
            if spaces := INDEX_FORMAT.read(store.folder):  # or another process was first
                log.info(f"Converting {store.folder} to format version 2.")
                _convert(store, spaces["current"], spaces.get("previous"))
                INDEX_FORMAT.write(store.folder, {})
                store.tidy()
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise EverlearnError(
            f"{store.folder} cannot be converted from format version 1 ({first_line(error)[:300]})."
            " It needs free space and the right to write; if it is damaged, restore a backup."
        ) from error


def _convert(store: Store, current: dict[str, Any], previous: dict[str, Any] | None) -> None:
    for name in (DATABASE, f"{DATABASE}-journal"):  # from an attempt that was interrupted
        storage.remove(store.folder / name)
    store.create()
    with store.transaction() as db:
        states = [_convert_state(store, db, current, is_current=True)]
        if previous:
            states.append(_convert_state(store, db, previous, is_current=False))
        store.set_states(db, states)
        if (clusters := _folder(store, current) / "clusters.safetensors").exists():
            assign_clusters(db, states[0], storage.read_arrays(clusters)["centres"])


def _folder(store: Store, space: dict[str, Any]) -> Path:
    if not space["name"].isalnum():
        raise ValueError("a state's name is not valid")
    return store.folder / "states" / space["name"]


def _convert_state(store: Store, db: Database, space: dict[str, Any], is_current: bool) -> Vectors:
    os.environ.setdefault("LANCEDB_LOG", "error")
    import lancedb

    old, name, modality = _folder(store, space), new_name(), space["modality"]
    table = lancedb.connect(old, read_consistency_interval=timedelta(0)).open_table("items")
    identity = migrate_encoder(old, old.with_name(name) / "encoder", space["identity"])
    width, metric = table.schema.field("vector").type.list_size, space["vote"]["metric"]
    state = State(space["model"], identity, None, modality, metric, width, 0, name)
    unsorted, count = Vectors(store.folder, state), 0
    for batch in table.search().limit(None).to_batches(ROWS_AT_ONCE // 8):
        items = batch.drop_columns(["vector"]).to_pylist()
        for item in items if is_current else ():
            _insert(db, item)
        unsorted.write(
            count + np.arange(len(items)),
            contents=np.array([_content(db, item) or 0 for item in items]),
            values=as_matrix(batch["vector"]),
            kinds=np.array([MAPPED if item["mapped"] else TRUE for item in items]),
        )
        count += len(items)
    unsorted = unsorted.changed(count=count)
    order = np.lexsort((unsorted.kinds != TRUE, unsorted.contents))
    contents, firsts = np.unique(unsorted.contents[order], return_index=True)
    return unsorted.copy_of(order[firsts[contents > 0]])


def _digest(item: dict[str, Any]) -> bytes | None:
    if item["text"] and len(item["text"]) < LONGEST_TEXT:
        return digest_of(item["text"], "text")
    if item["stamp"] == UNKNOWN:
        return None
    return bytes(item["stamp"][HALF:] if item["file"] else item["stamp"][:HALF])


def _content(db: Database, item: dict[str, Any]) -> int | None:
    if digest := _digest(item):
        found = db.execute("SELECT number FROM contents WHERE digest = ?", [digest])
    else:
        query = "SELECT content FROM whole_items WHERE id = ? AND digest ISNULL"
        found = db.execute(query, [item["id"]])
    return next((row[0] for row in found), None)


def _insert(db: Database, item: dict[str, Any]) -> None:
    add_content = "INSERT INTO contents (digest, text) VALUES (?, ?)"
    content = _content(db, item) or db.execute(add_content, (_digest(item), item["text"])).lastrowid
    location, *columns = json.loads(item["origin"] or "[null]")
    is_ours = item["id"] in (item["file"], item["stamp"].hex()) or re.search(r".#\d+$", item["id"])
    if item["from_cluster"]:
        source = "cluster"
    else:
        source = "user" if item["label"] != item["label_in_data"] else item["label"] and "data"
    values = {name: item[name] for name in ("id", "file", "label")} | {
        "is_own_id": not is_ours,
        "content": content,
        "origin": origin_number(db, location, json.dumps([*columns, None])),
        "file_stamp": item["stamp"][:HALF] if item["file"] and _digest(item) else None,
        "label_source": source,
        "label_grouping": 1 if item["from_cluster"] else None,
        "data_label": item["label_in_data"],
    }
    marks = ", ".join("?" * len(values))
    db.execute(f"INSERT INTO items ({', '.join(values)}) VALUES ({marks})", [*values.values()])
