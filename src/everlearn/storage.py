"""Atomic writes and versioned files. Nothing written here needs unpickling."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from everlearn.errors import EverlearnError, first_line, writing

if TYPE_CHECKING:
    from torch import Tensor

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
LOCK = ".lock"
LITTER = (LOCK, f".*{PARTIAL}", ".tmp??????", ".ds_store", "._*", "thumbs.db", "desktop.ini")
"""What interrupted writes and file browsers leave behind."""


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it replaces `target` only if all went well."""
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            _publish(draft, target)
        finally:
            remove(draft)


def _publish(draft: Path, target: Path) -> None:
    for path in [draft, *draft.rglob("*")]:
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
    if draft.is_dir() and target.is_dir():
        # No system renames over a full folder, so the old one steps aside first.
        replaced = target.rename(target.with_name(draft.stem[1:] + ".replaced"))
        draft.rename(target)
        remove(replaced)
    else:
        draft.replace(target)


def as_path(name: PathLike) -> Path:
    """A path that a user gave. To Path itself, an empty one is the current folder."""
    if not os.fspath(name):
        raise EverlearnError("A path is empty. If it comes from a shell variable, set that.")
    return Path(os.path.expanduser(name))


def absolute(path: PathLike) -> str:
    """One spelling for a path. Links stay, since they may name the class or the data."""
    return os.path.abspath(os.path.expanduser(path))


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link(file: PathLike, copy: PathLike) -> None:
    """Copy a file that never changes. On one file system, that takes no space."""
    try:
        os.link(file, copy)
    except OSError:
        shutil.copyfile(file, copy)


def link_tree(folder: Path, copy: Path) -> None:
    shutil.copytree(folder, copy, copy_function=link)


def check_output(path: Path, overwrite: bool, kind: "Format | None" = None) -> None:
    """Refuse to replace a file, or a folder of some `kind`, unless asked and it is all ours."""
    if path.resolve() == Path.cwd():
        raise EverlearnError("--out cannot be the current folder. Name a folder inside it.")
    home = next(folder for folder in path.resolve().parents or [path] if os.path.exists(folder))
    if not (home.is_dir() and os.access(home, os.W_OK | os.X_OK)):
        raise EverlearnError(f"{home} is not a folder that you can write in. Choose another --out.")
    if not path.exists() or (kind and path.is_dir() and not _contents(path)):
        return
    if not (kind.marks(path) if kind else path.is_file()):
        raise EverlearnError(
            f"{path} exists and is not something this command writes, so it is never replaced. "
            "Choose another --out."
        )
    if not overwrite:
        raise EverlearnError(f"{path} already exists. Choose another --out, or pass --overwrite.")
    if kind and (foreign := next(kind.foreign(path), None)):
        raise EverlearnError(
            f"{path} also holds '{foreign}', which --overwrite would delete. Move it out first."
        )


def _contents(folder: Path) -> list[Path]:
    """What is in a folder, but for litter."""
    return [
        entry
        for entry in sorted(folder.iterdir())
        if not any(fnmatch(entry.name.lower(), pattern) for pattern in LITTER)
    ]


def _tree(folder: Path) -> Iterator[Path]:
    for entry in _contents(folder):
        yield entry
        if entry.is_dir() and not entry.is_symlink():
            yield from _tree(entry)


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Keep other commands out while writing. The system frees the lock if this process dies."""
    lock = FileLock(folder / LOCK, blocking=wait)
    with writing(folder):
        try:
            lock.acquire()
        except Timeout:
            raise EverlearnError(
                f"Another command is working on {folder}. Wait for it, or stop it."
            ) from None
        try:
            yield
        finally:
            lock.release()


@contextmanager
def replacing(out: Path, overwrite: bool, kind: "Format") -> Iterator[Path]:
    """A folder to fill, which takes the place of `out` only once it is complete."""
    for abandoned in out.parent.glob(f".{glob.escape(out.name)}.*{PARTIAL}"):
        with locked(abandoned):  # held only if another command is making the same folder
            pass
        remove(abandoned)
    with atomic(out) as draft:
        with locked(draft), locked(out) if kind.holds(out) else nullcontext():
            yield draft
            check_output(out, overwrite, kind)
        remove(draft / LOCK)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, FileNotFoundError) as error:
        raise damaged(path, error) from error


def write_tensors(
    path: Path, tensors: Mapping[str, "Tensor"], metadata: dict[str, str] | None = None
) -> None:
    import safetensors.torch

    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as draft:
        draft.write_bytes(safetensors.torch.save(packed, metadata))


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    import safetensors.torch

    try:
        return safetensors.torch.load(path.read_bytes())
    except (SafetensorError, FileNotFoundError) as error:
        raise damaged(path, error) from error


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as draft:
        draft.write_bytes(safetensors.numpy.save(packed))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (SafetensorError, FileNotFoundError) as error:
        raise damaged(path, error) from error


def digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def under(prefix: str, tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}


def damaged(path: Path, error: Exception) -> EverlearnError:
    return EverlearnError(
        f"{path} is missing or damaged ({first_line(error)}). Restore it from a backup."
    )


@dataclass(frozen=True)
class Format:
    """A kind of folder, known by a JSON file in it that carries the format's version."""

    name: str
    filename: str
    version: int
    entries: tuple[str, ...] = ()
    """Patterns for the other things in it, such as `versions/*/*.json`. One that ends at a folder
    covers all inside it that is not hidden."""
    is_final: bool = False
    """Whether it is complete once its JSON file is written, so that this can list its files."""

    def holds(self, folder: Path) -> bool:
        return (folder / self.filename).is_file()

    def marks(self, folder: Path) -> bool:
        """Whether its JSON file is there and, unless it is damaged, is not another program's."""
        return self.holds(folder) and self._header(folder).get("format") == self.name

    def foreign(self, folder: Path) -> Iterator[str]:
        """The paths in a folder of this kind that everlearn did not write."""
        listed = self._header(folder).get("files") if self.is_final else None
        own = None if listed is None else {self.filename, *listed}
        patterns = [pattern.split("/") for pattern in (self.filename, *self.entries)]
        for entry in _tree(folder):
            path = entry.relative_to(folder)
            if own is not None and not entry.is_dir():
                is_ours = path.as_posix() in own
            else:
                is_ours = not entry.name.startswith(".") and any(
                    all(map(fnmatch, path.parts, pattern))
                    and (entry.is_dir() or len(path.parts) >= len(pattern))
                    for pattern in patterns
                )
            if not is_ours:
                yield path.as_posix()

    def _header(self, folder: Path) -> dict[str, Any]:
        try:
            content = json.loads((folder / self.filename).read_bytes())
        except ValueError:
            return {"format": self.name}
        return content if isinstance(content, dict) else {}

    def write(self, folder: Path, content: Mapping[str, Any]) -> None:
        content = {"format": self.name, "format_version": self.version, **content}
        if self.is_final:
            files = [path.relative_to(folder) for path in _tree(folder) if path.is_file()]
            content["files"] = [path.as_posix() for path in files]
        write_json(folder / self.filename, content)

    def read(self, folder: Path) -> dict[str, Any]:
        path = folder / self.filename
        content = read_json(path)
        name, version = content.pop("format", None), content.pop("format_version", None)
        if name != self.name or not isinstance(version, int):
            raise EverlearnError(f"{path} is not an {self.name} file. Check the path.")
        if version > self.version:
            raise EverlearnError(
                f"{path} has format version {version}, and this everlearn reads up to "
                f"{self.version}. Upgrade everlearn."
            )
        return content
