"""Research data sets in the layouts that their authors publish."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.data.dataset import Dataset
from everlearn.data.folders import open_files
from everlearn.data.images import decode_image
from everlearn.data.texts import read_text
from everlearn.errors import EverlearnError, UnreadableItem, first_line

CIFAR_RECORD = 2 + 3 * 32 * 32  # coarse label, fine label, planes
_ARRAY_PARTS = {
    "_reconstruct": np.empty(0).__reduce__()[0],
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "encode": str.encode,
    "scalar": np.float64(0).__reduce__()[0],
}


class _ArrayUnpickler(pickle.Unpickler):
    """Builds plain containers and NumPy arrays, and refuses whatever else a file asks for."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _ARRAY_PARTS[name]


def cifar_file(path: Path, split: str) -> Path | None:
    """The file of a split in `cifar-100-python` or `cifar-100-binary`, given it or its folder."""
    for file in (path / split, path / f"{split}.bin", path):
        beside = "meta" if not file.suffix else "fine_label_names.txt"
        if (
            file.is_file()
            and file.name.removesuffix(".bin") in ("train", "test")
            and file.with_name(beside).exists()
        ):
            return file
    return None


def open_cifar(file: Path) -> Dataset:
    """Open one split of CIFAR-100, with the official class numbers as labels."""
    try:
        if file.suffix:
            records = np.fromfile(file, np.uint8).reshape(-1, CIFAR_RECORD)
            planes, labels = records[:, 2:], records[:, 1]
        else:
            with file.open("rb") as stream:
                content = _ArrayUnpickler(stream, encoding="bytes").load()
            planes, labels = content[b"data"], content[b"fine_labels"]
        images = planes.reshape(len(labels), 3, 32, 32)
    except (pickle.UnpicklingError, EOFError, ValueError, KeyError, TypeError) as error:
        raise EverlearnError(
            f"{file} is not CIFAR-100 ({first_line(error)}). Download it again."
        ) from error
    ids = [f"{file}#{row}" for row in range(len(images))]
    return Dataset(str(file), ids, list(map(str, labels)), lambda rows: (images[n] for n in rows))


def open_list(file: Path) -> Dataset:
    """DomainNet's lists: a path from the list's folder, then a class number, on each line."""
    paths, labels = [], []
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if not (parts := line.strip().rsplit(maxsplit=1)):
            continue
        if len(parts) < 2 or not parts[1].isdecimal():
            raise EverlearnError(f"Line {number} of {file} is not 'PATH CLASS_NUMBER'.")
        paths.append(str(file.parent / parts[0]))
        labels.append(parts[1])
    return open_files(str(file), paths, labels)


@dataclass(frozen=True)
class Landmarks:
    """Revisited Oxford or Paris."""

    database: Dataset
    queries: Dataset
    truth: list[dict[str, list[int]]]


def open_landmarks(path: Path, crop: bool) -> Landmarks:
    """Open revisited Oxford or Paris, from gnd_NAME.pkl or the folder that holds it and jpg/."""
    files = sorted(path.glob("gnd_*.pkl")) if path.is_dir() else [path] * path.is_file()
    if len(files) != 1:
        raise EverlearnError(
            f"{path} must hold jpg/ and one ground-truth file, such as gnd_roxford5k.pkl."
        )
    try:
        with files[0].open("rb") as stream:
            content = _ArrayUnpickler(stream, encoding="latin1").load()
        listed, asked = (
            [str(files[0].parent / "jpg" / f"{name}.jpg") for name in content[key]]
            for key in ("imlist", "qimlist")
        )
        kinds = ("easy", "hard", "junk")
        truth = [{kind: list(map(int, entry[kind])) for kind in kinds} for entry in content["gnd"]]
        boxes = [tuple(map(float, e["bbx"])) for e, _ in zip(content["gnd"], asked, strict=True)]
    except Exception as error:  # unpickling raises nearly anything
        raise EverlearnError(
            f"{files[0]} is not revisited ground truth ({first_line(error)}). Download it again."
        ) from error

    def cropped(rows: Sequence[int]) -> Iterator[Any]:
        for row in rows:
            try:
                yield decode_image(asked[row]).crop(boxes[row])  # type: ignore[arg-type]
            except (UnreadableItem, ValueError) as error:
                yield UnreadableItem(first_line(error))

    database, queries = (open_files(str(path), p, [None] * len(p)) for p in (listed, asked))
    return Landmarks(database, replace(queries, fetch=cropped) if crop else queries, truth)
