"""Intersection over union, summed over all pixels of all images."""

from collections import Counter

import numpy as np

from everlearn.data.legend import pixel_counts


class Overlap:
    def __init__(self) -> None:
        self._both, self._each = Counter[int](), Counter[int]()

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        self._both += pixel_counts(truth[predicted == truth])
        self._each += pixel_counts(predicted) + pixel_counts(truth)

    def by_class(self) -> dict[int, float]:
        """The IoU in percent of each class that was true or predicted anywhere."""
        return {
            value: 100 * self._both[value] / (self._each[value] - self._both[value])
            for value in sorted(self._each)
        }
