"""Intersection over union, summed over all pixels of all images."""

from collections import Counter

import numpy as np


class Overlap:
    def __init__(self) -> None:
        self._both, self._each = Counter[int](), Counter[int]()

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        self._both += _counts(truth[predicted == truth])
        self._each += _counts(predicted) + _counts(truth)

    def by_class(self) -> dict[int, float]:
        """In percent, for each class that was true or predicted anywhere."""
        return {
            value: 100 * self._both[value] / (self._each[value] - self._both[value])
            for value in sorted(self._each)
        }


def _counts(values: np.ndarray) -> Counter[int]:
    found, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))
