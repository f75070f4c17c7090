"""Read and write the files of a run. docs/formats.md describes them.

With --overwrite, a run or a sweep is made inside the old one, which stands until the new one is
finished. One rename then says so, and whoever next holds the lock moves the new files in.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from everlearn import storage
from everlearn.encoders.run_layout import REPLACED, REPLACEMENT, RUN_FORMAT, SUMMARY, RunVersions
from everlearn.evaluation.shift import DataProfile
from everlearn.ops.distributed.ranks import is_rank_zero
from everlearn.progress import log
from everlearn.runs.plan import Plan
from everlearn.storage import Format

STATISTICS = "statistics.safetensors"

Metrics = dict[str, Any]
"""One line of metrics.jsonl."""


class RunFolder(RunVersions):
    @property
    def plan(self) -> Plan:
        return Plan.parse(RUN_FORMAT.read(self.path))

    def write_plan(self, plan: Plan) -> None:
        RUN_FORMAT.write(self.path, plan.model_dump(mode="json"))
        settings = plan.tasks[-1].settings.model_dump(mode="json")
        storage.write_text(self.path / "settings.yaml", yaml.safe_dump(settings, sort_keys=False))

    @property
    def pending(self) -> Path:
        """Decoded images and checkpoints of unfinished work. Deleted when it is finished."""
        return self.path / "pending"

    def is_finished(self, plan: Plan) -> bool:
        return self.newest == len(plan.tasks) and not self.lacks_scores(plan, self.newest)

    def is_scored(self, plan: Plan) -> bool:
        """Whether it holds an experiment that has reached its last scores."""
        return plan.experiment is not None and self.scores_path(plan.experiment.versions).exists()

    def lacks_scores(self, plan: Plan, version: int) -> bool:
        return version in plan.scored_versions and not self.scores_path(version).exists()

    def start_of(self, version: int) -> Path | None:
        """The encoder that a version starts from, or None for random weights."""
        folder = self.version_folder(self.parent_of(version))
        return folder if version > 1 or folder.exists() else None

    def summary(self, version: int) -> dict[str, Any]:
        return storage.read_json(self.version_folder(version) / SUMMARY)

    def statistics(self, version: int) -> DataProfile | None:
        """The statistics of the data that a version learnt from, as that version sees it."""
        path = self.version_folder(version) / STATISTICS
        return DataProfile(**storage.read_tensors(path)) if path.exists() else None

    def scores_path(self, version: int) -> Path:
        """Version 0 is the network before any training."""
        return self.path / "scores" / f"{version}.json"

    def checkpoint_path(self, version: int) -> Path:
        return self.pending / f"checkpoint-{version}.safetensors"

    def metrics(self) -> list[Metrics]:
        path, lines = self.path / "metrics.jsonl", []
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with suppress(ValueError):  # a kill can tear the last line
                lines.append(json.loads(line))
        return lines

    def write_metrics(self, lines: list[Metrics]) -> None:
        text = "".join(json.dumps(line) + "\n" for line in lines)
        storage.write_text(self.path / "metrics.jsonl", text)

    @contextmanager
    def metrics_log(
        self, version: int, step: int, tensorboard: bool
    ) -> Iterator[Callable[[Metrics], None]]:
        """Yield a function that logs each line after `step`. Older lines past it are dropped."""
        if not is_rank_zero():
            yield lambda line: None
            return
        kept = [m for m in self.metrics() if (m["version"], m["step"]) <= (version, step)]
        self.write_metrics(kept)
        with ExitStack() as stack:
            board = None
            if tensorboard:
                from torch.utils.tensorboard import SummaryWriter

                place = self.path / "tensorboard" / f"version-{version}"
                board = stack.enter_context(
                    SummaryWriter(place, purge_step=step + 1, flush_secs=10)
                )

            def write(line: Metrics) -> None:
                with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
                    file.write(json.dumps(line) + "\n")
                terms = {f"terms/{name}": value for name, value in line.get("terms", {}).items()}
                for name, value in (line | terms).items():
                    if board and isinstance(value, float):
                        board.add_scalar(name, value, line["step"])

            yield write


@contextmanager
def creating(out: Path, overwrite: bool, kind: Format = RUN_FORMAT) -> Iterator[Path]:
    """Yield an empty folder to put a plan in, for `finishing` to find."""
    storage.check_output(out, overwrite, kind)
    with ExitStack() as stack:
        if any(out.glob("**/versions/[1-9]*")):
            stack.enter_context(locked(out, kind))
            out = out / REPLACEMENT
        yield stack.enter_context(storage.replacing(out, overwrite, kind))


@contextmanager
def finishing(out: Path, kind: Format = RUN_FORMAT) -> Iterator[Path]:
    """Lock `out` and yield the folder to work in. If that is a replacement, it then takes over."""
    with locked(out, kind):
        if not (replacement := out / REPLACEMENT).exists():
            yield out
            return
        try:
            yield replacement
        except BaseException:
            log.warning(
                f"{out} still holds its earlier versions. 'everlearn resume {out}' goes on with "
                "the new ones, which replace them once they are finished."
            )
            raise
        replacement.rename(out / REPLACED)
        _move_in(out, kind)


@contextmanager
def locked(path: Path, kind: Format = RUN_FORMAT) -> Iterator[None]:
    """Keep other commands out, and put right what a killed one left half done."""
    with storage.locked(path):
        for leftover in list(path.rglob(f".*{storage.PARTIAL}")):
            storage.remove(leftover)
        if (path / REPLACED).exists():
            _move_in(path, kind)
        yield


def discard(folder: Path) -> None:
    """Delete a folder so that a kill leaves all of it, or nothing that is ever read."""
    if folder.exists():
        storage.remove(folder.rename(folder.with_name(f".{folder.name}{storage.PARTIAL}")))


def _move_in(path: Path, kind: Format) -> None:
    """Put the finished replacement in place. It stays whole to the end, so this can be repeated."""
    tops = {pattern.partition("/")[0] for pattern in kind.entries}
    for old in {entry for pattern in tops for entry in path.glob(pattern)}:
        if old.name != REPLACED:
            storage.remove(old)
    for new in (path / REPLACED).glob("[!.]*"):
        with storage.atomic(path / new.name) as draft:
            (storage.link_tree if new.is_dir() else shutil.copyfile)(new, draft)
    discard(path / REPLACED)
