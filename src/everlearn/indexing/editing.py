"""Remove and relabel items."""

import os
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from everlearn.data.columns import as_label
from everlearn.data.vectors import as_text
from everlearn.errors import EverlearnError
from everlearn.indexing.clusters import assigned
from everlearn.indexing.folder import Index
from everlearn.indexing.store import Store
from everlearn.storage import absolute


def remove_items(index: Index, names: Sequence[str]) -> int:
    with index.writing() as state:
        ids = _ids_named(state.store, names)
        for each in reversed(index.states):  # the state kept for rollback must forget them too
            each.store.remove(ids)
    return len(ids)


def relabel_items(
    index: Index, label: str | None, names: Sequence[str], cluster: int | None
) -> int:
    if bool(names) == (cluster is not None):
        raise EverlearnError("Name either some items or one --cluster.")
    with index.writing() as state:
        store = state.store
        ids = _ids_named(store, names) if cluster is None else _open_members(store, cluster)
        columns = {
            "id": as_text(ids),
            "label": as_text([as_label(label)] * len(ids)),
            "from_cluster": pa.repeat(cluster is not None, len(ids)),
        }
        store.change(pa.table(columns))
        store.tidy()
    return len(ids)


def _ids_named(store: Store, names: Sequence[str]) -> list[str]:
    """Each name is an id, or the path of a file, a table or a folder, which need not exist."""
    held = store.read(["id"])["id"]
    exact = set(held.filter(pc.is_in(held, as_text(names))).to_pylist())
    ids = set(exact)
    for name in (name for name in names if name not in exact):
        (path,) = as_text([absolute(name) if name.strip() else name]).to_pylist()
        inside = pc.or_(pc.starts_with(held, path + os.sep), pc.starts_with(held, f"{path}#"))
        found = held.filter(pc.or_(pc.equal(held, path), inside)).to_pylist() if path else []
        if not found:
            raise EverlearnError(
                f"The index has no item '{name}', so nothing was changed. Give an id as search "
                "shows it, or a path."
            )
        ids.update(found)
    return sorted(ids)


def _open_members(store: Store, cluster: int) -> list[str]:
    """Those without a label of their own: naming a cluster never overrides one."""
    ids, exists = [], False
    for part, numbers, _ in assigned(store, ["id", "label", "from_cluster"]):
        members = part.filter((numbers == cluster).numpy())
        exists = exists or len(members) > 0
        is_open = pc.or_(members["label"].is_null(), members["from_cluster"])
        ids += members["id"].filter(is_open).to_pylist()
    if not exists:
        raise EverlearnError(f"There is no cluster {cluster}. 'everlearn cluster' lists them.")
    return ids
