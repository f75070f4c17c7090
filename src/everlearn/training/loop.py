"""Train one task to its end, surviving bad batches and interruptions.

Steps run in windows, and results are read back only between windows. If a step was not finite,
its window is run again from a snapshot without it. That protects every piece of state, whatever
the method, and costs a healthy step nothing. When memory runs out, training goes on from the same
snapshot with half the batch.
"""

import gc
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from everlearn.errors import Diverged, EverlearnError, is_out_of_memory
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.modalities.loader import Loader
from everlearn.ops.distributed.batches import all_reduce_mean, shardable
from everlearn.ops.distributed.ranks import active_ranks, broadcast, is_rank_zero
from everlearn.progress import duration, log, progress
from everlearn.storage import read_tensors, write_tensors
from everlearn.training.footprint import SMALLEST_BATCH
from everlearn.training.trainer import Trainer

WINDOW, FIRST_WINDOW = 20, 5
LONGEST_WINDOW_SECONDS = 20
MOST_BAD_STEPS = 5
SECONDS_TO_ESTIMATE = 2.0


class NonFiniteStep(Exception):
    def __init__(self, step: int) -> None:
        self.step = step


@dataclass(frozen=True)
class Checkpoint:
    """The trainer's snapshot before `step`, and the seconds spent to get there."""

    step: int
    seconds: float
    state: dict[str, torch.Tensor]
    batch_size: int = 0
    """That of the steps counted. 0 if it is the task's own."""

    def for_loader(self, loader: Loader) -> Self:
        """The same place in the same epoch, counted in the loader's batches."""
        size = self.batch_size or loader.batch_size
        epoch, place = divmod(self.step, len(loader.rows) // size)
        step = epoch * loader.steps_per_epoch + place * size // loader.batch_size
        return replace(self, step=step, batch_size=loader.batch_size)

    def write(self, path: Path) -> None:
        if is_rank_zero():
            place = torch.tensor([self.step, self.seconds, self.batch_size], dtype=torch.float64)
            write_tensors(path, {"place": place, **self.state})

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            state = read_tensors(path)
        except EverlearnError as error:
            raise EverlearnError(
                f"The checkpoint {path} is damaged. Delete it and resume: that version will "
                "start again, and earlier ones are not affected."
            ) from error
        step, seconds, *batch_size = state.pop("place").tolist()
        return cls(int(step), seconds, state, *map(int, batch_size))


@dataclass
class Forecast:
    """Says once how long the rest will take, as soon as the speed is known."""

    steps_left: int
    """In the whole job."""
    _started: float | None = None
    _timed: int = 0
    _said: bool = False

    def count_step(self) -> None:
        self.steps_left -= 1
        if self._said:
            return
        if self._started is None:  # the first step is slow, so timing starts after it
            self._started = time.monotonic()
            return
        self._timed += 1
        elapsed = time.monotonic() - self._started
        if elapsed > SECONDS_TO_ESTIMATE or self._timed >= self.steps_left:
            remaining = max(self.steps_left, 0) * elapsed / self._timed
            log.info(f"Training will take about {duration(remaining)}.")
            self._said = True


def fit(
    trainer: Trainer,
    path: Path,
    open_log: Callable[[int], AbstractContextManager[Callable]],
    forecast: Forecast,
    store_batch_size: Callable[[int], None] | None,
) -> float:
    """Train to the end, from the checkpoint at `path` if there is one. Return the seconds spent.

    `open_log` takes the first step. Without `store_batch_size`, the batch may not shrink.
    """
    while True:
        good = Checkpoint.read(path) if path.exists() else Checkpoint(0, 0, trainer.snapshot())
        good = good.for_loader(trainer.loader)
        try:
            with open_log(good.step) as log_line:
                return _fit_from(good, trainer, path, log_line, forecast)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        gc.collect()  # the failed step's activations
        _halve_batch(trainer, store_batch_size)
        forecast.steps_left *= 2


def _halve_batch(trainer: Trainer, store_batch_size: Callable[[int], None] | None) -> None:
    size = trainer.loader.batch_size
    cause = f"Out of memory with a batch of {size}."
    if store_batch_size is None or size // 2 < max(SMALLEST_BATCH, active_ranks()):
        remedy = "a smaller model or --image-size" if store_batch_size else "a lower --batch-size"
        raise EverlearnError(
            f"{cause} The work so far is kept. Go on with 'everlearn resume' where there is more "
            f"memory, or start again with {remedy}."
        )
    half = shardable(size // 2)
    if is_rank_zero():
        store_batch_size(half)
    if active_ranks() > 1:  # the others are waiting inside the step that failed
        advice = f"goes on with {half}" if is_rank_zero() else "needs more memory or processes"
        raise EverlearnError(f"{cause} The work so far is kept: 'everlearn resume' {advice}.")
    log.warning(f"{cause} Going on with {half}.")
    trainer.shrink_batch(half)


def _fit_from(
    good: Checkpoint, trainer: Trainer, path: Path, log_line: Callable, forecast: Forecast
) -> float:
    forecast.steps_left -= good.step
    batch_size, saved_at = trainer.loader.batch_size, time.monotonic()
    bad_steps: list[int] = []
    warned, length = False, WINDOW - good.step % WINDOW if good.step else FIRST_WINDOW

    version, total = trainer.loader.task, trainer.steps * batch_size
    with progress(f"Version {version}", total, "images", done=good.step * batch_size) as reach:

        def after_step(step: int) -> None:
            reach((step + 1) * batch_size)
            forecast.count_step()

        try:
            trainer.restore(good.state)
            while good.step < trainer.steps:
                started = time.monotonic()
                window = range(good.step, min(good.step + length, trainer.steps))
                try:
                    record, alarm = _run_window(trainer, window, bad_steps, after_step)
                except NonFiniteStep as bad:
                    bad_steps.append(bad.step)
                    _warn_or_stop(bad_steps, window, trainer)
                    trainer.restore(good.state)
                    continue
                if alarm and not warned:
                    log.warning(alarm)
                    warned = True
                state = trainer.snapshot()
                seconds = good.seconds + time.monotonic() - started
                log_line({"version": version, "step": window.stop, "seconds": seconds, **record})
                length = _next_length(window, seconds - good.seconds)
                good = Checkpoint(window.stop, seconds, state, batch_size)
                length = broadcast(length)  # last, so that a lost rank does not cost this window
                if time.monotonic() - saved_at >= trainer.checkpoint_seconds:
                    good.write(path)
                    saved_at = time.monotonic()
        except (KeyboardInterrupt, Diverged, RuntimeError):  # the last: no memory, or a lost rank
            good.write(path)
            raise
    if good.seconds >= trainer.checkpoint_seconds:  # measuring the version may take long too
        good.write(path)
    return good.seconds


def _next_length(window: range, seconds: float) -> int:
    """Size the next window: to a multiple of WINDOW, or less if checkpoints would come late."""
    affordable = max(1, int(LONGEST_WINDOW_SECONDS * len(window) / seconds))
    return min(affordable, WINDOW - window.stop % WINDOW)


def _run_window(
    trainer: Trainer, window: range, bad_steps: Collection[int], after_step: Callable[[int], None]
) -> tuple[dict[str, Any], str | None]:
    """Take a window's steps. Return its metrics, and a message if the encoder has collapsed."""
    steps = [step for step in window if step not in bad_steps]
    record: dict[str, Any] = {
        "epoch": window.stop / trainer.loader.steps_per_epoch,
        "lr": trainer.learning_rate(window[-1]),
        "skipped_steps": len(window) - len(steps),
    }
    if not steps:
        return record, None
    history = []
    for step in steps:
        terms, outputs = trainer.step(step)
        history.append(torch.stack(list(terms.values())))
        after_step(step)

    values = all_reduce_mean(torch.stack(history)).cpu()
    for step, finite in zip(steps, values.isfinite().all(1), strict=True):
        if not finite:
            raise NonFiniteStep(step)
    if not trainer.is_finite():
        raise NonFiniteStep(steps[-1])

    means = dict(zip(terms, values.mean(0).tolist(), strict=True))
    health = measure_health(outputs.features[0])
    projected = measure_health(outputs.projections[0])
    record |= {
        "loss": means.pop("loss"),
        "gradient_norm": means.pop("gradient_norm"),
        "terms": means,
        "spread": health.spread,
        "effective_rank": health.effective_rank,
        "projection_spread": projected.spread,
    }
    return record, next((collapse_message(h) for h in (health, projected) if h.collapsed), None)


def _warn_or_stop(bad_steps: list[int], window: range, trainer: Trainer) -> None:
    recent = [step for step in bad_steps if step >= window.start - WINDOW]
    if len(recent) >= min(MOST_BAD_STEPS, window.stop):
        raise Diverged(
            f"Training of version {trainer.loader.task} stopped: {len(recent)} steps near step "
            f"{bad_steps[-1]} were not finite. Its last good checkpoint and finished versions are "
            "kept. Start again with a lower rate (--set optimizer.lr=...)."
            + " Or resume with EVERLEARN_PRECISION=float32."
            * (trainer.dtype == torch.float16)
        )
    log.warning(f"Step {bad_steps[-1]} was not finite and is left out.")
