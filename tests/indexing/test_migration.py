"""Version 1 indexes that hold more than the stored sample does."""

import json
import shutil
from pathlib import Path

import lancedb
import numpy as np
import pyarrow as pa
import pytest
from helpers import make_images, vectors_in

from everlearn import Index, storage
from everlearn.indexing.store import Store

IMAGES = make_images(4, 6, seed=0)[0]


@pytest.fixture
def old(tmp_path):
    """The sample after an upgrade that mapped a row, with clusters and labels of each source."""
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/v1/index", tmp_path / "index")
    header = json.loads((folder / "index.json").read_text())
    header |= {"previous": header["current"], "current": header["current"] | {"name": "abc"}}
    (folder / "index.json").write_text(json.dumps(header))
    state = shutil.copytree(folder / "states" / header["previous"]["name"], folder / "states/abc")
    table = lancedb.connect(state).open_table("items").to_arrow()
    rows = table.sort_by("id").to_pylist()
    true = np.array([row["vector"] for row in rows])
    rows[0] |= {"label": "mine"}
    rows[1] |= {"label": "group", "label_in_data": None, "from_cluster": True}
    rows[2] |= {"mapped": True, "vector": rows[3]["vector"]}
    lancedb.connect(state).create_table(
        "items", pa.Table.from_pylist(rows, table.schema), mode="overwrite"
    )
    storage.write_arrays(state / "clusters.safetensors", {"centres": true[[5, 6]].astype("f")})
    return folder, rows, true


def test_it_migrates_whole_even_after_a_failed_attempt(old, monkeypatch):
    folder, rows, true = old
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Store, "set_states", lambda *_: 1 / 0)
        Index(folder)
    items = (index := Index(folder)).items().items
    assert [(item.id, item.label) for item in items] == [(r["id"], r["label"]) for r in rows]
    assert [item.label_source for item in items[:3]] == ["user", "cluster", "data"]
    assert (items[5].cluster, items[6].cluster) == (1, 2)
    assert vectors_in(index)[2] == [row["mapped"] for row in rows]
    assert not list(folder.rglob("*.lance")) and len(list(folder.glob("states/*"))) == 2
    assert index.rollback().restored == 24
    np.testing.assert_array_equal(vectors_in(index)[1], true.astype("f"))
    assert index.add(IMAGES).unchanged == 24
