import errno
import os

import pytest

from everlearn import storage
from everlearn.errors import EverlearnError

KIND = storage.Format("thing", "thing.json", version=1, entries=("parts/*/*.bin", "cache"))


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def make(out):
    storage.check_output(out, True, KIND)
    with storage.replacing(out, True, KIND) as draft:
        fill(draft, "parts/1/weights.bin", "cache/deep/anything")
        KIND.write(draft, {})


@pytest.mark.parametrize(
    "name",
    ["mine.txt", ".notes", ".git/HEAD", "parts/mine.bin", "parts/1/mine.txt", "cache/deep/.notes"],
)
def test_overwriting_deletes_nothing_foreign(tmp_path, name):
    make(out := tmp_path / "out")
    fill(out, name)
    with pytest.raises(EverlearnError, match=f"also holds '{name.removesuffix('/HEAD')}'"):
        make(out)
    assert (out / name).read_text() == name


def test_litter_does_not_block_overwriting(tmp_path):
    fill(out := tmp_path / "out", ".DS_Store")
    make(out)
    fill(out, ".DS_Store", "._thing.json", "parts/Thumbs.db", "parts/.2.abcd.partial/weights")
    make(out)
    assert sorted(path.name for path in out.iterdir()) == ["cache", "parts", "thing.json"]


@pytest.mark.parametrize("content", ['{"title": "mine"}', "[1]"])
def test_another_programs_file_of_the_same_name_is_kept(tmp_path, content):
    (tmp_path / "thing.json").write_text(content)
    with pytest.raises(EverlearnError, match="never replaced"):
        make(tmp_path)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "free space"),
        (RuntimeError(f"I/O error: {os.strerror(errno.EDQUOT)} (os error)"), "free space"),
        (OSError(errno.EACCES, os.strerror(errno.EACCES)), "permissions"),
        (OSError(errno.EROFS, os.strerror(errno.EROFS)), "permissions"),
    ],
)
def test_a_refused_write_names_its_cause_and_keeps_the_old_file(tmp_path, error, words):
    storage.write_text(path := tmp_path / "note.txt", "old")
    with pytest.raises(EverlearnError, match=rf"note\.txt.*{words}"), storage.atomic(path) as draft:
        draft.write_text("half")
        raise error
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_other_errors_are_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(KeyError), storage.atomic(tmp_path / "note.txt"):
        raise KeyError
