"""The two bounds that other strategies are judged between."""

from everlearn.strategies.base import STRATEGIES, Strategy


@STRATEGIES.register("finetune")
class FineTuning(Strategy):
    """Go on training, with nothing to protect the past."""


@STRATEGIES.register("joint")
class Joint(Strategy):
    """Train on every task's data at once."""

    needs_all_data = True
