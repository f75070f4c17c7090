import io

import pytest
from PIL import Image

from everlearn.data.texts import decode_text
from everlearn.errors import UnreadableItem

WESTERN = ["£5", "€", "5°", "½", "a", "“Größe” – naïve", "# coding: cp1252\né", "a\x1b[1mb\x01"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_short_texts_as_people_save_them(tmp_path, encoding, capsys):
    mark = "\ufeff" * (encoding == "utf-16-be")
    for text in WESTERN + ["日本語 👍", "Ã©"] * (encoding != "cp1252"):
        (path := tmp_path / "note.txt").write_bytes((mark + text).encode(encoding))
        assert decode_text(path) == decode_text(path.read_bytes()) == text
    assert ("Windows-1252" in capsys.readouterr().err) == (encoding == "cp1252")


def picture(kind):
    Image.linear_gradient("L").save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *map(picture, ["JPEG", "PNG", "PDF", "GIF", "BMP"]),
        b"%PDF-1.4\n1 0 obj << /Type /Catalog >> endobj\n%%EOF",
        "今日は、いい天気ですね。".encode("shift-jis") * 5,
    ],
    ids=["JPEG", "PNG", "PDF", "GIF", "BMP", "plain PDF", "Shift JIS"],
)
def test_other_content_is_refused(tmp_path, content):
    (path := tmp_path / "note.txt").write_bytes(content)
    for item in (content, path):
        with pytest.raises(UnreadableItem, match="not text"):
            decode_text(item)


def test_an_empty_file_is_called_empty():
    with pytest.raises(UnreadableItem, match="empty"):
        decode_text(b"")
