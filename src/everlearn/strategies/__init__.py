"""What changes between tasks. Importing a strategy's file registers it."""

from everlearn.strategies import cassle, plain
from everlearn.strategies.base import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Strategy", "cassle", "plain"]
