"""Make the versions that a run's plan still lacks. Every training verb ends in `finish`.

A version is first learnt (`train_network` gives a `Learnt`), then measured and stored
(`write_version`). Only the first step knows of learners and staged images.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, chunks
from everlearn.data.opening import open_data
from everlearn.data.splits import class_names, class_numbers
from everlearn.encoders.encoder import Encoder
from everlearn.errors import EverlearnError
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.evaluation.probes import percent
from everlearn.evaluation.shift import Summary
from everlearn.modalities.augmentation import Augmentation
from everlearn.modalities.loader import Loader
from everlearn.ops.distributed import ranks
from everlearn.ops.distributed.batches import shardable
from everlearn.ops.vote import count_votes, nearest_others, percent_shared
from everlearn.progress import log, progress
from everlearn.runs.folder import STATISTICS, SUMMARY, RunFolder
from everlearn.runs.plan import Plan, Proposal, Watched
from everlearn.runs.results import Change
from everlearn.runs.scoring import probe_rows, score_version
from everlearn.runs.staging import CANVAS, Staged
from everlearn.training.learner import Learner
from everlearn.training.loop import Checkpoint, Forecast, fit
from everlearn.training.trainer import Trainer

SAMPLE, WATCHED_SAMPLE = 512, 2000
NEIGHBOURS = 10
PROBE_STREAM = 2**20  # added to the task, so that the online probe has draws of its own


@dataclass(frozen=True)
class Learnt:
    """A version that is not stored yet, however it was learnt."""

    encoder: Encoder
    previous: Encoder | None
    embed_sample: Callable[[Encoder], Tensor]
    """Embeds a fixed sample of the task's items."""
    save: Callable[[Path], None]
    """Writes the version's own files in a folder."""
    seconds: float


def prepare(run: RunFolder, proposal: Proposal, pending: Path) -> tuple[Plan, Learner]:
    """Build the learner, so that mistakes show at once, and then stage the data in `pending`."""
    plan, version, data = proposal.plan(), proposal.first_version, proposal.data
    settings, learner = plan.tasks[version - 1].settings, _starting_learner(run, plan, version)
    learner.check(settings, len(plan.classes))
    labels = class_numbers(data.dataset.labels, plan.classes)
    tokens = learner.method.tokenize(data.texts) if data.texts else None
    versions = proposal.task_of_row + version - 1
    staged = Staged(pending / "train", labels, np.zeros_like(labels), versions, tokens)
    return proposal.plan(*staged.write(data.dataset, settings)), learner


def finish(run: RunFolder, learner: Learner | None = None, twin: RunFolder | None = None) -> None:
    """Learn, store and score all that is missing. The caller holds the run's lock.

    `learner` is the next version's, if it is built already. `twin` has the very same first task.
    """
    plan = run.plan
    forecast = Forecast(sum(task.steps for task in plan.tasks[run.newest :]))
    for version in range(len(plan.tasks) + 1):
        if version > run.newest:
            learner = learner or _starting_learner(run, plan, version)
            job = _Job(run, plan, version, forecast, twin if version == 1 else None)
            write_version(run, plan, version, job.train_network(learner))
            storage.remove(run.checkpoint_path(version))
            learner = None
        if run.lacks_scores(plan, version):
            score_version(run, plan, version, twin)
    storage.remove(run.pending)


def _starting_learner(run: RunFolder, plan: Plan, version: int) -> Learner:
    """Start each task from what is on disk, so that one process and many give the same result."""
    settings, start = plan.tasks[version - 1].settings, run.start_of(version)
    learner, is_carried = Learner(settings, start, plan.probe_classes(version)), not start
    if version > 1:
        is_same = plan.tasks[version - 2].settings.strategy == settings.strategy
        is_carried = learner.load(run.version_folder(version - 1), with_strategy=is_same)
    if learner.strategy.remembers and not is_carried:
        log.warning(
            f"{settings.strategy} protects only the tasks that it was in use for, with these "
            "options: this one and later ones. cassle-features protects what came before."
        )
    return learner


@dataclass(frozen=True)
class _Job:
    """Training one version's network. Rank zero sends this to every other rank."""

    run: RunFolder
    plan: Plan
    version: int
    forecast: Forecast
    twin: RunFolder | None

    def train_network(self, learner: Learner) -> Learnt:
        if (size := self.plan.tasks[self.version - 1].batch_size) % ranks.world_size():
            raise EverlearnError(
                f"The batch of {size} cannot be shared by {ranks.world_size()} processes. "
                "Use a number of them that divides it."
            )
        previous = learner.encoder() if self.run.start_of(self.version) else None
        with ranks.on_all_ranks(self.on_other_rank):
            seconds = self.on_every_rank(learner)
        staged = Staged.open(self.run.pending / "train")
        rows = np.random.default_rng(0).permutation(np.flatnonzero(staged.versions == self.version))

        def embed_sample(encoder: Encoder) -> Tensor:
            return staged.embed(encoder, rows[:SAMPLE])

        return Learnt(learner.encoder(), previous, embed_sample, learner.save, seconds)

    def on_other_rank(self) -> None:
        if not self.run.pending.exists():
            raise EverlearnError(f"{self.run.path} must be on a disk that every machine shares.")
        self.on_every_rank(_starting_learner(self.run, self.plan, self.version))

    def on_every_rank(self, learner: Learner) -> float:
        """Return the seconds spent training."""
        run, version, task = self.run, self.version, self.plan.tasks[self.version - 1]
        settings, loader, has_past = task.settings, self._loader(learner), run.start_of(version)
        learner.begin_task(loader, bool(has_past))
        if self.twin:
            learner.load(self.twin.version_folder(1), with_strategy=False)
            if ranks.is_rank_zero():
                run.write_metrics([line for line in self.twin.metrics() if line["version"] == 1])
            self.forecast.steps_left -= task.steps
            seconds = self.twin.summary(1)["train_seconds"]
        else:
            how = settings.method + f" with {settings.strategy}" * bool(has_past)
            times = f" × {ranks.active_ranks()}" * (ranks.active_ranks() > 1)
            log.info(
                f"Version {version}: {how} on {task.images:,} images of {task.data} "
                f"({settings.backbone}, {settings.image_size} px, {task.epochs} epochs, batch "
                f"{task.batch_size}), on {loader.source.device.type}{times}."
            )
            trainer, path = Trainer(learner, loader, settings), run.checkpoint_path(version)
            start = Checkpoint.read(path) if path.exists() else Checkpoint(0, 0, trainer.snapshot())
            with run.metrics_log(version, start.step, settings.tensorboard) as log_line:
                seconds = fit(trainer, start, path, log_line, self.forecast)
        learner.strategy.end_task(learner.method, loader)
        return seconds

    def _loader(self, learner: Learner) -> Loader:
        task, staged = self.plan.tasks[self.version - 1], Staged.open(self.run.pending / "train")
        loader = Loader(
            staged.source(CANVAS),
            np.flatnonzero(staged.versions == self.version),
            staged.labels,
            Augmentation.of(task.settings),
            task.batch_size,
            task.settings.seed,
            self.version,
            task.epochs,
            staged.tokens,
        )
        if learner.probe is not None:
            labelled = probe_rows(staged, task.settings)
            learner.probe.loader = replace(
                loader,
                rows=labelled,
                augmentation=replace(loader.augmentation.full_size, only=1),
                batch_size=shardable(min(task.batch_size, len(labelled))),
                task=self.version + PROBE_STREAM,
                tokens=None,
            )
        return loader


def write_version(run: RunFolder, plan: Plan, version: int, learnt: Learnt) -> None:
    """Measure a version beside the one before it, and store it whole or not at all."""
    vectors = learnt.embed_sample(learnt.encoder)
    earlier = learnt.embed_sample(learnt.previous) if learnt.previous else None
    old, new = None if earlier is None else measure_health(earlier), measure_health(vectors)
    if new.collapsed:
        log.warning(collapse_message(new))
    changes = [
        Change("Spread", old.spread if old else None, new.spread),
        Change("Effective rank", old.effective_rank if old else None, new.effective_rank),
    ]
    if earlier is not None:
        was, now = (nearest_others(side, NEIGHBOURS)[1] for side in (earlier, vectors))
        changes.append(Change("Nearest neighbours kept (%)", 100.0, percent_shared(was, now)))
    changes += [_accuracy_change(watched, learnt) for watched in plan.watched]
    summary = {"train_seconds": learnt.seconds, **asdict(new), "changes": [*map(asdict, changes)]}
    with storage.atomic(run.version_folder(version)) as draft:
        learnt.save(draft)
        storage.write_json(draft / SUMMARY, summary)
        storage.write_tensors(draft / STATISTICS, vars(Summary.of(vectors)))


def _accuracy_change(watched: Watched, learnt: Learnt) -> Change:
    measure = f"Accuracy on {watched.name} (%)"
    try:
        found = open_data(watched.location, "image", Columns(label=watched.label_column), "test")
        encoders = [learnt.previous, learnt.encoder] if learnt.previous else [learnt.encoder]
        scores = _accuracies(found.labelled().sample(WATCHED_SAMPLE), encoders)
    except (EverlearnError, OSError) as error:  # deleting old data must not stop an update
        log.warning(f"{watched.name} is not scored: {error}")
        return Change(measure, None, None)
    return Change(measure, scores[0] if learnt.previous else None, scores[-1])


def _accuracies(dataset: Dataset, encoders: list[Encoder]) -> list[float]:
    """Classify each item by its neighbours among the rest. Versions share their preprocessing."""
    rows: list[int] = []
    parts = []
    with progress("Scoring", len(dataset), "items") as reach:
        for chunk in chunks(Reader(dataset, encoders[0].prepare), encoders[0].inputs.chunk_size):
            places, samples = zip(*chunk, strict=True)
            parts.append(torch.stack([torch.as_tensor(e.embed(samples)) for e in encoders]).cpu())
            rows += places
            reach(rows[-1] + 1)
    names, vote = class_names(dataset.labels), encoders[0].vote
    labels = torch.from_numpy(class_numbers(dataset.labels, names)[rows])
    # With few items a class, twenty neighbours would mostly be of other classes.
    k = int(np.clip(len(rows) // len(names) // 2, 1, vote.k))
    accuracies = []
    for vectors in torch.cat(parts, dim=1):
        scores, others = nearest_others(vectors, k)
        predicted = count_votes(scores, labels[others], len(names), vote)
        accuracies.append(percent((predicted == labels).numpy()))
    return accuracies
