"""The baselines that other strategies are judged between."""

import numpy as np

from everlearn.strategies.base import STRATEGIES, Strategy


@STRATEGIES.register("finetune")
class FineTuning(Strategy):
    """Go on training, with nothing to protect the past."""

    suits_branches = True


@STRATEGIES.register("joint")
class Joint(FineTuning):
    """Train on every task's data at once."""

    needs_all_data = changes_first_task = True

    @classmethod
    def schedule(cls, tasks: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str], int]:
        return np.ones_like(tasks), ["all tasks"], 1


@STRATEGIES.register("first-task")
class FirstTaskOnly(Joint):
    """Spend every task's epochs on the first: five times longer on a fifth of the data."""

    @classmethod
    def schedule(cls, tasks: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str], int]:
        return (tasks == 0).astype(tasks.dtype), names[:1], len(names)
