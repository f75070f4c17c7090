"""The data of one train or update: images and, if the method wants them, labels or texts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from everlearn.data.collection import Collection, Reader, Skipped, warn_of_skipped
from everlearn.data.columns import ColumnChoice
from everlearn.data.opening import Data, open_data
from everlearn.data.source import typical_side
from everlearn.data.splits import class_names, class_numbers
from everlearn.data.texts import decode_text
from everlearn.errors import EverlearnError
from everlearn.hardware import choose_device
from everlearn.methods import METHODS
from everlearn.recipes.automatic import choose_length
from everlearn.settings import Settings
from everlearn.training.learner import architecture_of
from everlearn.training.run import Task
from everlearn.workflows.staging import Staged, check_learner, stage_images


@dataclass(frozen=True)
class TaskData:
    images: Collection
    side: int
    classes: list[str]
    """The run's classes so far, then any new ones."""
    texts: list[str] | None
    skipped: list[Skipped]

    @classmethod
    def open(
        cls, data: Data, settings: Settings, classes: list[str], columns: ColumnChoice
    ) -> Self:
        images, texts, skipped = open_data(data, label_column=columns.label), None, []
        if METHODS[settings.method].needs_labels:
            images = images.labelled()
            classes = classes + class_names(set(images.labels) - set(classes))
        if settings.method_options.get("text_model"):
            captions = open_data(data, "text", text_column=columns.item)
            if len(captions) != len(images) or (images.location and Path(images.location).is_dir()):
                raise EverlearnError("Pairs come in a table with an image and a text on each row.")
            reader = Reader(captions, decode_text)
            by_row = dict(reader)
            images, texts, skipped = images.select(by_row), list(by_row.values()), reader.skipped
            warn_of_skipped(skipped)
        return cls(images, typical_side(images), classes, texts, skipped)

    def stage(self, pending: Path, settings: Settings, version: int) -> Task:
        method: Any = check_learner(settings, self.classes, is_new=version == 1).method
        folder, preprocessing = pending / "train", architecture_of(settings).preprocessing
        rows, skipped = stage_images(self.images, folder, preprocessing, self.side)
        labels = class_numbers(self.images.labels, self.classes)[rows]
        tokens = method.second.tokenize(self.texts)[rows] if self.texts else None
        Staged(folder, labels, np.zeros_like(labels), np.full(len(rows), version), tokens).save()
        return Task(
            data=self.images.name,
            location=self.images.location,
            images=len(rows),
            skipped=self.skipped + skipped,
            settings=choose_length(settings, len(rows), choose_device()),
        )
