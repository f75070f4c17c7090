import base64
import io
import json
import subprocess
import sys
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from everlearn import EverlearnError
from everlearn.data.dataset import Reader
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.data.texts import decode_text

COLUMNS = {
    "id": ["007", "NA", "9"],
    "question": ["one", None, "three"],
    "label": [1, 2, None],
    "day": [date(2026, 1, 5), None, date(2026, 1, 7)],
    "price": [1.5, 2.5, None],
}
FRAMES = {
    "dictionary": dict,
    "rows": lambda columns: pa.table(columns).to_pylist(),
    "pandas": pd.DataFrame,
    "pandas with nullable types": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas by id": lambda columns: pd.DataFrame(columns).set_index("id"),
    "pandas with another index": lambda columns: pd.DataFrame(columns, index=[7, 0, 3]),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
}


def texts(dataset):
    return dict(Reader(dataset, decode_text))


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_is_a_table(kind):
    found = open_data(FRAMES[kind](COLUMNS), "text")
    assert texts(found) == {0: "one", 2: "three"}
    assert (found.ids, found.labels) == (COLUMNS["id"], ["1", "2", None])
    assert found.metadata.to_pydict() == {name: COLUMNS[name] for name in ("day", "price")}


@pytest.mark.parametrize("series", [lambda v: pd.Series(v).convert_dtypes(), pl.Series, pa.array])
def test_a_series_is_a_list(series):
    found = open_data((series(COLUMNS["question"]), series(COLUMNS["label"])), "text")
    assert (texts(found), found.labels) == ({0: "one", 2: "three"}, ["1", "2", None])


def test_numbers_that_json_cannot_hold_are_gaps():
    table = pa.table({"text": ["a", "b", "c"], "x": pa.array([np.nan, np.inf, 0.5], pa.float32())})
    assert open_data(table, "text").metadata["x"].to_pylist() == [None, None, 0.5]


def test_a_hugging_face_dataset_gives_its_class_names(monkeypatch):
    class Dataset:
        def __init__(self):
            self.format = {"type": None}
            self.features = {"text": object(), "label": SimpleNamespace(names=["no", "yes"])}

        def with_format(self, kind):
            return {"arrow": pa.table({"text": ["a", "b", "c"], "label": [1, 0, -1]})}[kind]

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(Dataset=Dataset))
    assert open_data(Dataset(), "text").labels == ["yes", "no", None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": ["a"], "label": ["x", "y"]}, "lists of one length"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "named twice"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "--text-column"),
        (pd.DataFrame({"text": []}), "is empty"),
    ],
)
def test_a_frame_that_cannot_be_read_names_the_cause(data, message):
    with pytest.raises(EverlearnError, match=message):
        open_data(data, "text")


def stored(form, rows, folder):
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), folder / "t.parquet")
    elif form == "jsonl":
        lines = (json.dumps(row, default=lambda b: base64.b64encode(b).decode()) for row in rows)
        (folder / "t.jsonl").write_text("\n".join(lines))
    else:
        return {"pandas": pd.DataFrame, "polars": pl.DataFrame, "rows": list}[form](rows)
    return folder / f"t.{form}"


@pytest.mark.parametrize("form", ["parquet", "jsonl", "pandas", "polars", "rows"])
def test_the_forms_of_image_and_audio_cells(tmp_path, monkeypatch, form):
    (tmp_path / "in").mkdir()
    Image.new("L", (4, 4), 10).save(tmp_path / "in" / "a.png")
    Image.new("L", (4, 4), 20).save(buffer := io.BytesIO(), "PNG")
    monkeypatch.chdir(tmp_path.parent if form in ("parquet", "jsonl") else tmp_path)

    def shades(cells):
        found = open_data(stored(form, [{"photo": cell} for cell in cells], tmp_path))
        return [image.getpixel((0, 0))[0] for _, image in Reader(found, decode_image)]

    assert shades(["in/a.png", None, "in\\a.png", ""]) == [10, 10]
    cells = [{"bytes": None, "path": "in\\a.png"}, {"bytes": buffer.getvalue(), "path": "b.png"}]
    assert shades(cells) == [10, 20]
    clip = {"path": "x.wav", "array": [0.0, 0.5], "sampling_rate": 8000}
    found = open_data(stored(form, [{"file": "x.wav", "audio": clip}], tmp_path), "audio")
    [(samples, rate)] = found.fetch([0])
    assert (samples.tolist(), rate) == ([0.0, 0.5], 8000)


def test_a_frame_may_hold_the_pictures_themselves():
    pictures = [Image.new("L", (4, 4), 10), np.full((4, 4, 3), 20, np.uint8)]
    found = open_data(pd.DataFrame({"photo": pd.Series(pictures), "name": ["a", "b"]}))
    assert [image.getpixel((0, 0))[0] for _, image in Reader(found, decode_image)] == [10, 20]


def test_opening_data_imports_no_heavy_library(tmp_path, photos):
    (tmp_path / "t.csv").write_text("text,day\nhi,2026-01-05\n")
    program = (
        "import sys; from everlearn.data.opening import open_data; import everlearn.data.splits;"
        "open_data(sys.argv[1]); open_data(sys.argv[2], 'text'); open_data(['hi'], 'text');"
        "sys.exit(sorted({'torch', 'pandas', 'polars', 'sklearn'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", program, photos, tmp_path / "t.csv"], check=True)
