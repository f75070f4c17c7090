"""Train one task to its end, surviving bad batches and interruptions.

Steps run in windows, and results are read back only between windows. If a step was not finite,
its window is run again from a snapshot without it. That protects every piece of state, whatever
the method, and costs a healthy step nothing.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from everlearn.errors import Diverged, EverlearnError
from everlearn.evaluation.health import collapse_message, measure_health
from everlearn.ops.distributed.batches import all_reduce_mean
from everlearn.ops.distributed.ranks import broadcast, is_rank_zero
from everlearn.progress import duration, log, progress
from everlearn.storage import read_tensors, write_tensors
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

    def write(self, path: Path) -> None:
        if is_rank_zero():
            place = torch.tensor([self.step, self.seconds], dtype=torch.float64)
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
        step, seconds = state.pop("place").tolist()
        return cls(int(step), seconds, state)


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
    trainer: Trainer, good: Checkpoint, path: Path, log_line: Callable, forecast: Forecast
) -> float:
    """Train from `good` to the end, with checkpoints at `path`. Return the seconds spent."""
    trainer.restore(good.state)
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
            while good.step < trainer.steps:
                started = time.monotonic()
                window = range(good.step, min(good.step + length, trainer.steps))
                try:
                    record, alarm = _run_window(trainer, window, bad_steps, after_step)
                except NonFiniteStep as bad:
                    bad_steps.append(bad.step)
                    _warn_or_stop(bad_steps, window, version)
                    trainer.restore(good.state)
                    continue
                if alarm and not warned:
                    log.warning(alarm)
                    warned = True
                state = trainer.snapshot()
                seconds = good.seconds + time.monotonic() - started
                log_line({"version": version, "step": window.stop, "seconds": seconds, **record})
                length = broadcast(_next_length(window, seconds - good.seconds))
                good = Checkpoint(window.stop, seconds, state)
                if time.monotonic() - saved_at >= trainer.checkpoint_seconds:
                    good.write(path)
                    saved_at = time.monotonic()
        except (KeyboardInterrupt, Diverged, RuntimeError):  # the last: a process was lost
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


def _warn_or_stop(bad_steps: list[int], window: range, version: int) -> None:
    recent = [step for step in bad_steps if step >= window.start - WINDOW]
    if len(recent) >= min(MOST_BAD_STEPS, window.stop):
        raise Diverged(
            f"Training of version {version} stopped: {len(recent)} steps near step "
            f"{bad_steps[-1]} were not finite. Its last good checkpoint and finished versions are "
            "kept. Start again with a lower rate (--set optimizer.lr=...)."
        )
    log.warning(f"Step {bad_steps[-1]} was not finite and is left out.")
