"""What changes between tasks. Importing a strategy's file registers it."""

from everlearn.strategies import cassle, ewc, features, plain, pnr, replay  # noqa: F401
from everlearn.strategies.base import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Strategy"]
