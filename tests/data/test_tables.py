import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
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


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def open_document(rows):
    def cell(text):
        lines = "".join(f"<text:p>{line}</text:p>" for line in text.split("\n"))
        return f'<table:table-cell office:value-type="string">{lines}</table:table-cell>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f'<table:table table:name="first">{body}</table:table>',
        }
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
    "known word as title.csv": "Text\n" + table(header=("text", "class")),
    "array.json": json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=1),
    "other label.csv": table(header=("text", "Class name")),
    "other text.csv": table(header=("question", "category")),
    "packed.csv.gz": gzip.compress(table().encode()),
    "packed.tsv.bz2": bz2.compress(table("\t").encode("utf-16")),
    "packed.CSV.XZ": lzma.compress(table(";").encode()),
    "packed.csv.zst": pa.compress(table().encode(), "zstd", asbytes=True),
    "packed.zip": zipped({"in/t.csv": table(), "__MACOSX/in/._t.csv": "\0"}),
    "book.xlsx": workbook(first=[["Questions"], [], ["text", "label"], *ROWS], empty=[]),
    "book.ods": open_document([["text", "label"], *ROWS]),
    "old mac.jsonl": "\r".join(json.dumps({"text": text, "label": label}) for text, label in ROWS),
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


def test_a_column_is_a_label_only_by_its_name(tmp_path, capsys):
    assert read(tmp_path / "t.csv", "text,date\nhi,2026-01-05\n")[0] == [("hi", None)]
    assert "text from 'text'; no labels" in capsys.readouterr().err
    assert read(tmp_path / "t.csv", label="date")[0] == [("hi", "2026-01-05")]
    assert "labels from 'date'" in capsys.readouterr().err


def test_numbers_and_dates_are_never_guessed_to_be_the_text(tmp_path):
    content = "question,day,n,label\nWhy?,2026-01-05,007,a\n"
    assert read(tmp_path / "t.csv", content)[0] == [("Why?", "a")]
    with pytest.raises(EverlearnError, match="no obvious text column"):
        read(tmp_path / "t.csv", "day,label\n2026-01-05,a\n")


def test_a_repeated_header_is_no_item(tmp_path):
    assert read(tmp_path / "t.csv", table() * 2) == (ROWS * 2, ["the row repeats the header"])


def test_ids_come_from_the_id_column(tmp_path):
    (path := tmp_path / "t.csv").write_text("ticket,ID,text\n007,NA,one\n8,,two\n")
    found = open_data(path, "text")
    assert (found.ids, found.own_ids) == (["NA", f"{path}#1"], [True, False])
    named = open_data(path, "text", Columns(id="ticket"))
    assert (named.ids, named.metadata.column_names) == (["007", "8"], ["ID"])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12", "", "-3"], [12, None, -3]),
        (["1.5", "NA", "2"], [1.5, None, 2.0]),
        (["007", "12"], ["007", "12"]),
        (["NA", "FR", ""], ["NA", "FR", None]),
        (["NA", "NA"], ["NA", "NA"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["12e3", "1"], ["12e3", "1"]),
        (["TRUE", "false"], [True, False]),
        (["2026-01-05", ""], [date(2026, 1, 5), None]),
        (["2026-13-05", "01/02/2026"], ["2026-13-05", "01/02/2026"]),
        (["2026-01-05 10:30", "2026-01-06"], [datetime(2026, 1, 5, 10, 30), datetime(2026, 1, 6)]),
        (["2026-01-05T10:30:00+01:00"], [datetime(2026, 1, 5, 9, 30, tzinfo=UTC)]),
    ],
)
def test_other_columns_are_typed_metadata(tmp_path, cells, values):
    (tmp_path / "t.csv").write_text("text,other\n" + "".join(f"hi,{cell}\n" for cell in cells))
    found = open_data(tmp_path / "t.csv", "text").metadata["other"].to_pylist()
    assert (found, list(map(type, found))) == (values, list(map(type, values)))


def test_tables_of_several_formats_in_one_folder(tmp_path):
    (tmp_path / "1.csv").write_text("text,price,code,day\na,1,5,2026-01-05\n")
    lines = '{"text": "b", "price": 2.5, "code": "007", "tags": ["x"]}\nbroken\n'
    (tmp_path / "2.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    rows = [["text", "label", "day"], ["c", 3.0, datetime(2026, 2, 1)]]
    (tmp_path / "3.xlsx").write_bytes(workbook(a=rows, notes=[["By Ann"]], hidden=rows, b=rows))
    (tmp_path / "~$3.xlsx").write_bytes(b"lock")
    (tmp_path / "4.pdf").write_bytes(b"%PDF")
    (tmp_path / "5.zip").write_bytes(zipped({"t.csv": "text\nd\n", "scan.png": "x"}))
    for data in (tmp_path, f"{tmp_path}/*"):
        found = open_data(data, "text")
        reader = Reader(found, decode_text)
        assert [text for _, text in reader] == ["a", "b", "c", "c", "d"]
        assert [Path(item.path).name for item in reader.skipped] == [
            *("3.xlsx#notes", "3.xlsx#hidden", "5.zip#scan.png", "4.pdf", "2.jsonl.gz#1")
        ]
        chosen = found.select([0, 1, 4])
        assert (chosen.ids[2], chosen.labels[2]) == (f"{tmp_path}/3.xlsx#b#0", "3")
        assert chosen.metadata.to_pydict() == {
            "price": [1.0, 2.5, None],
            "code": ["5", "007", None],
            "day": [date(2026, 1, 5), None, date(2026, 2, 1)],
            "tags": [None, '["x"]', None],
        }


@pytest.mark.parametrize("name", [name for name in FORMS if name.startswith(("packed", "book"))])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name):
    with pytest.raises(EverlearnError, match="cannot be read"):
        read(tmp_path / name, FORMS[name][:-20])
