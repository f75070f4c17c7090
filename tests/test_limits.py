"""Input past a stated limit is refused, or cut, without being read."""

import gzip
import struct
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile

import everlearn
from everlearn import EverlearnError
from everlearn.data.audio import decode_audio
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.data.texts import decode_text


@contextmanager
def little_memory():
    resource, usage = pytest.importorskip("resource"), Path("/proc/self/statm")
    if not usage.exists():
        pytest.skip("The cap is set from Linux's count of memory in use.")
    used = int(usage.read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


@pytest.mark.parametrize("pillows_limit", [None, 10**8])
def test_too_many_pixels(pillows_limit, monkeypatch):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">2I5B", 40_000, 40_000, 8, 2, 0, 0, 0))
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", pillows_limit)
    with little_memory(), pytest.raises(EverlearnError, match="over 178 million pixels"):
        decode_image(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(b"")))


def test_too_large_a_table_or_text(tmp_path):
    with little_memory(), pytest.raises(EverlearnError, match="over 1,024 MiB"):
        open_data(sparse(tmp_path / "table.csv", 2**30 + 1), modality="text")
    with little_memory(), pytest.raises(EverlearnError, match="over 16 MiB"):
        decode_text(sparse(tmp_path / "book.txt", 2**24 + 1))


def test_too_long_a_clip(tmp_path):
    import av  # noqa: F401 (loading FFmpeg takes more address space than the cap leaves)

    soundfile.write(path := tmp_path / "long.wav", np.zeros(1), 16_000, "PCM_16")
    header = b"RIFF" + struct.pack("<I", 2**30 + 36) + path.read_bytes()[8:40]
    sparse(path, 2**30 + 44, header + struct.pack("<I", 2**30))
    with little_memory(), pytest.raises(EverlearnError, match="over 6 hours"):
        decode_audio(path, 16_000)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.zip", "t.xlsx"])
def test_a_table_is_measured_unpacked(tmp_path, monkeypatch, name):
    monkeypatch.setattr("everlearn.data.table_files.LARGEST_FILE", 2**20)
    content, path = b"text\n" * 2**18, tmp_path / name
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(content))
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("t.csv", content)
    with pytest.raises(EverlearnError, match="unpacked, it is over 1 MiB"):
        open_data(path, "text")


def test_an_index_keeps_the_start_of_a_long_text(tmp_path, model_folder):
    index = everlearn.index(model_folder("bert"), ["word " * 20_000], tmp_path / "index")
    assert len(everlearn.search(index, "word").results[0].text) == 65_536
