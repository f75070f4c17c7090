"""CaSSLe's summaries of a matrix A, where A[j][k] is the accuracy on task k after task j."""

from collections.abc import Sequence

import numpy as np

Matrix = Sequence[Sequence[float]]


def average_accuracy(matrix: Matrix) -> float:
    return float(np.mean(matrix[-1]))


def forgetting(matrix: Matrix) -> float | None:
    """How far each earlier task ends below its best. None unless there is a task for each row."""
    if not _is_sequence_of_tasks(matrix):
        return None
    scores = np.array(matrix)
    return float((scores.max(axis=0) - scores[-1])[:-1].mean())


def forward_transfer(matrix: Matrix, baseline: Sequence[float]) -> float | None:
    """How far each task is above the untrained network just before it is learnt."""
    if not _is_sequence_of_tasks(matrix):
        return None
    return float((np.diagonal(matrix, offset=1) - np.array(baseline[1:])).mean())


def _is_sequence_of_tasks(matrix: Matrix) -> bool:
    return len(matrix) == len(matrix[0]) > 1
