"""The data of one train or update: images and, if the method wants them, labels or texts."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, Skipped, warn_of_skipped
from everlearn.data.decoding import typical_side
from everlearn.data.opening import Data, open_data
from everlearn.data.splits import class_names, class_numbers
from everlearn.data.texts import decode_text
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.methods import METHODS
from everlearn.runs.automatic import choose_for_task
from everlearn.runs.staging import Staged, stage_images
from everlearn.runs.stretches import Past, plan_stretches
from everlearn.settings import Settings
from everlearn.training.learner import Learner
from everlearn.training.run import Task


@dataclass(frozen=True)
class TaskData:
    images: Dataset
    side: int
    classes: list[str]
    """The run's classes so far, then any new ones."""
    texts: list[str] | None
    skipped: list[Skipped]
    label_column: str | None

    @classmethod
    def open(cls, data: Data, settings: Settings, classes: list[str], columns: Columns) -> Self:
        images, texts, skipped = open_data(data, "image", replace(columns, text=None)), None, []
        if METHODS[settings.method].needs_labels:
            images = images.labelled()
            classes = classes + class_names(set(images.labels) - set(classes))
        if settings.method_options.get("text_model"):
            captions = open_data(data, "text", columns)
            if len(captions) != len(images) or (images.location and Path(images.location).is_dir()):
                raise EverlearnError("Pairs come in a table with an image and a text on each row.")
            reader = Reader(captions, decode_text)
            by_row = dict(reader)
            images, texts, skipped = images.select(by_row), list(by_row.values()), reader.skipped
            warn_of_skipped(skipped)
        return cls(images, typical_side(images), classes, texts, skipped, columns.label)

    def stage(
        self, pending: Path, learner: Learner, settings: Settings, past: Past, stream: bool = False
    ) -> list[Task]:
        """One task or, of a `stream`, one for each stretch of like images."""
        folder, method = pending / "train", cast(Any, learner.method)
        rows, skipped = stage_images(self.images, folder, settings, self.side)
        ids = [self.images.ids[row] for row in rows]
        stretches = plan_stretches(
            folder, learner, settings, past, self._order(ids) if stream else None
        )
        labels = class_numbers(self.images.labels, self.classes)[rows]
        tokens = method.second.tokenize(self.texts)[rows] if self.texts else None
        versions, name = np.zeros_like(labels), self.images.name
        for version, stretch in enumerate(stretches, start=len(past.tasks) + 1):
            versions[stretch.rows] = version
        Staged(folder, labels, np.zeros_like(labels), versions, tokens).save()
        return [
            Task(
                data=f"{name}, from {ids[stretch.rows[0]]}" if stretches[1:] else name,
                location=self.images.location,
                label_column=self.label_column,
                images=len(stretch.rows),
                skipped=[] if number else self.skipped + skipped,
                settings=choose_for_task(stretch.settings, len(stretch.rows), choose_device()),
            )
            for number, stretch in enumerate(stretches)
        ]

    def _order(self, ids: list[str]) -> np.ndarray:
        """A table's or a list's own. In a folder, frame_9 comes before frame_10."""
        location = self.images.location
        if location is None or Path(location).is_file() or not Path(ids[0]).is_file():
            return np.arange(len(ids))
        padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in ids]
        return np.argsort(padded, kind="stable")
