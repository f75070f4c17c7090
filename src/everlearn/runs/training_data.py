"""List the items that a command learns from, each with its partner if they come in pairs."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, Skipped, warn_of_skipped
from everlearn.data.images import decode_image
from everlearn.data.opening import Data, open_data
from everlearn.data.texts import decode_text
from everlearn.errors import EverlearnError
from everlearn.methods import METHODS
from everlearn.settings import CLOSED_FORM, Settings


@dataclass(frozen=True)
class TrainingData:
    """The items to learn from, listed but not decoded."""

    dataset: Dataset
    columns: Columns
    texts: list[str] | None = None
    """Each item's text, if the method takes pairs."""
    skipped: list[Skipped] = field(default_factory=list)
    given: Data | None = None
    """As the user gave it, so that another rank can open it."""
    partners: Dataset | None = None
    """Each item's second image, if there is a `pair_column`."""

    @classmethod
    def open(cls, data: Data, columns: Columns, settings: Settings) -> Self:
        own_columns = columns if settings.modality == "text" else replace(columns, text=None)
        images = open_data(data, settings.modality, own_columns)
        if settings.method == CLOSED_FORM:
            return cls(images, own_columns, given=data)
        method = METHODS[settings.method]
        if settings.pair_column or method.takes_pairs(settings.method_options):
            return cls._paired(data, images, columns, settings)
        return cls(images.labelled() if method.needs_labels else images, columns)

    @classmethod
    def _paired(cls, data: Data, images: Dataset, columns: Columns, settings: Settings) -> Self:
        """Keep the rows of a table whose text, or second image, can be read."""
        method, column = METHODS[settings.method], settings.pair_column
        if column and (settings.modality != "image" or method.takes_pairs(settings.method_options)):
            raise EverlearnError("pair_column pairs images with images. Leave it out here.")
        named = replace(columns, text=column or columns.text)
        others = open_data(data, "image" if column else "text", named)
        is_folder = images.location and Path(images.location).is_dir()
        # Notes say which column was read. Data that has no columns is read the same way twice.
        if len(others) != len(images) or is_folder or (column and others.notes == images.notes):
            second = f"another in '{column}'" if column else "a text"
            raise EverlearnError(f"Pairs come in a table with an image and {second} on each row.")
        if method.needs_labels:
            images, others = images.labelled(), others.labelled()
        reader = Reader(
            others, (lambda item: decode_image(item, 1).mode) if column else decode_text
        )
        read = dict(reader)
        warn_of_skipped(reader.skipped)
        if column:
            partners = replace(others.select(read), left_out=[])
            return cls(images.select(read), columns, None, reader.skipped, partners=partners)
        return cls(images.select(read), columns, list(read.values()), reader.skipped)
