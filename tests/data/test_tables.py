import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from everlearn import EverlearnError
from everlearn.data.columns import Columns
from everlearn.data.dataset import Reader
from everlearn.data.opening import open_data
from everlearn.data.texts import decode_text

ROWS = [
    ("Café, s'il vous plaît; merci", "007"),
    ('She said "no" – twice\nthen left', "NA"),
    ("42", "None"),
]


def table(delimiter=",", header=("text", "label"), ending="\n"):
    def quoted(cell):
        return '"' + cell.replace('"', '""') + '"' if set(cell) & {delimiter, '"', "\n"} else cell

    return "".join(delimiter.join(map(quoted, row)) + "\n" for row in [header, *ROWS]).replace(
        "\n", ending
    )


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = open_data(path, "text", Columns(**options))
    reader = Reader(dataset, decode_text)
    return [(text, dataset.labels[row]) for row, text in reader], [s.reason for s in reader.skipped]


FORMS = {
    "clean.csv": table(),
    "semicolons.csv": table(";"),
    "tabs.tsv": table("\t"),
    "unicode text.txt": table("\t", ending="\r\n").encode("utf-16"),
    "marked.CSV": table().encode("utf-8-sig"),
    "windows.csv": table(ending="\r\n").encode("cp1252"),
    "titled.csv": "Support questions, March\n\n" + table(";"),
    "padded title.csv": "Text,\n,\n" + table(),
    "empty rows.csv": table().replace("007\n", "007\n\n,\n") + ",\n\n",
    "letter case.csv": table(header=(" Text", "LABEL ")),
    "known word as title.csv": "Text\n" + table(header=("text", "topic")),
    "array.json": json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=1),
    "other label.csv": table(header=("text", "topic")),
    "other text.csv": table(header=("question", "category")),
    "lines.jsonl": "\n\n".join(json.dumps({"Text": text, "label": label}) for text, label in ROWS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_result(tmp_path, name):
    assert read(tmp_path / name, FORMS[name]) == (ROWS, [])


def test_parquet_and_a_folder_of_text_files(tmp_path):
    texts, labels = zip(*ROWS, strict=True)
    pq.write_table(pa.table({"body": texts, "class": labels}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet")[0] == ROWS
    for text, label in ROWS:
        (tmp_path / "files" / label).mkdir(parents=True)
        (tmp_path / "files" / label / "one.txt").write_text(text, encoding="utf-8")
    assert read(tmp_path / "files")[0] == ROWS


def test_columns_can_be_named(tmp_path):
    content = "a,b,c\n1,two,3\n"
    with pytest.raises(EverlearnError, match="--text-column"):
        read(tmp_path / "t.csv", content)
    assert read(tmp_path / "t.csv", text="B", label="c")[0] == [("two", "3")]
    with pytest.raises(EverlearnError, match="no column 'd'"):
        read(tmp_path / "t.csv", text="b", label="d")


def test_files_without_quoting(tmp_path):
    assert read(tmp_path / "one.csv", "text\nyes, please\n")[0] == [("yes, please", None)]
    assert read(tmp_path / "t.tsv", 'text\tlabel\n"Hi" there\ta\n')[0] == [('"Hi" there', "a")]
    rows, skipped = read(tmp_path / "t.csv", "text,label\nfine,a\nyes, please,b\n")
    assert rows == [("fine", "a")]
    assert skipped[0].startswith("line 3 has more cells")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            'text,label\nfine,a\n"never closed,b\nmore,c\n',
            "stray quote in the row that starts on line 3",
        ),
        ("where is my card,lost\nhello,greeting\n", "no header"),
        ("question,topic\nHow?,math\nA word?,text\nWhy?,math\n", "no header"),
        ("text,text\na,b\n", "names a column twice"),
        ("text,label\n", "holds no text"),
        ("", "no header"),
    ],
)
def test_ambiguous_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(EverlearnError, match=message):
        read(tmp_path / "t.csv", content)


def test_a_table_of_image_paths(tmp_path, photos):
    (tmp_path / "t.csv").write_text(f"file,label\n{photos}/class0/000.png,x\nnear.png,y\n")
    assert open_data(tmp_path / "t.csv").ids == [f"{photos}/class0/000.png", f"{tmp_path}/near.png"]


def test_rows_are_never_swallowed(tmp_path):
    assert len(read(tmp_path / "t.csv", "text,topic\nHow?,math\ncontent,class\nWhy?,art\n")[0]) == 3
    rows, _ = read(tmp_path / "t.tsv", 'text\tlabel\n"Great\t1.0\nfine\t0\nit is 5"\t1\n')
    assert rows == [('"Great', "1"), ("fine", "0"), ('it is 5"', "1")]
