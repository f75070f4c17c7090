"""Find the version that `RUN` or `RUN@2` names. The rest of a run's folder belongs to runs/."""

from pathlib import Path
from typing import Self

from everlearn.errors import EverlearnError
from everlearn.storage import Format, PathLike, as_path, read_json

REPLACEMENT, REPLACED = "replacement", "replacement-finished"
"""Where --overwrite makes a new run inside the old one, and its name once it is finished."""
REPLACEMENTS = (REPLACEMENT, REPLACED, f"{REPLACEMENT}.*.replaced")
SUMMARY, HELD_BACK = "summary.json", "held_back"
RUN_FORMAT = Format(
    "everlearn run",
    "run.json",
    version=2,
    entries=(
        *("settings.yaml", "metrics.jsonl", "report.html"),
        *("versions/*/*.json", "versions/*/*.safetensors"),
        *("scores/*.json", "pending", "tensorboard", *REPLACEMENTS),
    ),
)


def standing(path: Path) -> Path:
    """Give the folder to read: `path`, or its finished replacement until that has moved in."""
    return path / REPLACED if (path / REPLACED).is_dir() else path


class RunVersions:
    """The finished versions in a run's folder. A version exists once its own folder does."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def open(cls, name: PathLike) -> Self:
        if not RUN_FORMAT.holds(path := as_path(name)):
            problem = "is not a run folder" if path.exists() else "does not exist"
            raise EverlearnError(f"{name} {problem}. Give the --out of train or experiment.")
        return cls(standing(path))

    @property
    def versions(self) -> list[int]:
        """Pretrained weights are version 0. Old versions may have been deleted to save space."""
        return sorted(int(p.name) for p in self.path.glob("versions/*") if p.name.isdecimal())

    @property
    def newest(self) -> int:
        return max(self.versions, default=0)

    @property
    def default_version(self) -> int:
        """The one that the run's bare name stands for."""
        return self.parent_of(self.newest + 1)

    def parent_of(self, version: int) -> int:
        """The newest one before `version` that did no harm to a watched set, or else 0."""
        return next((n for n in reversed(self.versions) if n < version and not self._harmed(n)), 0)

    def _harmed(self, version: int) -> bool:
        summary = self.version_folder(version) / SUMMARY
        return summary.exists() and read_json(summary).get(HELD_BACK, False)

    def version_folder(self, version: int) -> Path:
        return self.path / "versions" / str(version)

    def find(self, version: int | None = None) -> Path:
        """The folder of a version that a user asked for, or else of the default one."""
        if not self.newest:
            raise EverlearnError(
                f"{self.path} has no finished version yet. Run 'everlearn resume {self.path}'."
            )
        folder = self.version_folder(self.default_version if version is None else version)
        if not folder.exists():
            raise EverlearnError(
                f"{self.path} has no version {version}. The newest is {self.newest}."
            )
        return folder


def find_version(name: str) -> Path | None:
    """The folder that `RUN` or `RUN@2` stands for, or None if `name` is neither."""
    path, (run, _, number) = as_path(name), name.rpartition("@")
    if run and number.isdecimal() and not path.exists():
        return RunVersions.open(run).find(int(number))
    return RunVersions.open(path).find() if RUN_FORMAT.holds(path) else None
