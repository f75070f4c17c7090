"""From items to vectors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from everlearn.data.columns import Columns
from everlearn.data.dataset import (
    Dataset,
    ModalityName,
    Reader,
    Skipped,
    unreadable,
    warn_of_skipped,
)
from everlearn.data.opening import Data, open_queries
from everlearn.encoders.network import ONE_AT_A_TIME, Network
from everlearn.errors import EverlearnError
from everlearn.modalities.base import Modality
from everlearn.models.architecture import OWN, TOKENS
from everlearn.ops.projection import Projection, unit
from everlearn.progress import progress
from everlearn.settings import Vote
from everlearn.storage import digest

if TYPE_CHECKING:
    from everlearn.gradients.features import GradientFeatures


@dataclass(frozen=True)
class Prepared:
    """An item made ready for the network: a sample for each of its windows."""

    samples: list[np.ndarray]
    contents: list[Any] = field(default_factory=list)
    """Kept only if views will be made of them."""


@dataclass(frozen=True)
class Embedded:
    """The vectors of a dataset's readable items, and the row that each came from."""

    vectors: np.ndarray
    rows: list[int]
    skipped: list[Skipped]


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns images, texts or clips into vectors. `everlearn.load` gives one; call `encode`.

    A vector is the network's own or, with `blocks`, several features side by side and projected.
    """

    network: Network
    inputs: Modality
    blocks: tuple[str, ...] = ()
    """The names of poolings and gradients. Each is scaled to unit length."""
    gradients: "GradientFeatures | None" = None
    projection: Projection | None = None
    vote: Vote = Vote()  # noqa: RUF009 - it is frozen
    """The nearest-neighbour vote that suits these vectors."""
    former_identity: str | None = None
    """Its identity in files of format version 1."""

    @classmethod
    def plain(cls, network: Network) -> Self:
        return cls(network, network.inputs, former_identity=network.profile.former_identities[1])

    def encode(self, items: Data, text_column: str | None = None) -> np.ndarray:
        """Embed items, as an N×D float32 array in their order.

        An unreadable item is an error here, since leaving it out would shift the rows after it.

        Args:
            items: One item, a list, an array, a data frame, or the path of a folder or a table.
            text_column: A table's column of texts, if its name does not make that obvious.
        """
        dataset = open_queries(items, self.modality, Columns(text_column), "train")
        embedded = self.embed_all(dataset)
        warn_of_skipped(dataset.left_out)
        if unread := unreadable(dataset, embedded.skipped):
            raise EverlearnError(
                f"Item {unread[0].path} cannot be read: {unread[0].reason} ({len(unread)} "
                "unreadable in all). Remove them, or use everlearn.embed, which skips them."
            )
        return embedded.vectors

    @property
    def modality(self) -> ModalityName:
        return self.inputs.name

    @property
    def source(self) -> str | None:
        return self.network.source

    @cached_property
    def width(self) -> int:
        if self.projection:
            return self.projection.width
        return sum(self.widths) if self.blocks else self.network.profile.poolings[OWN]

    @property
    def widths(self) -> list[int]:
        """The width of each block."""
        gradient = self.gradients.width if self.gradients else 0
        return [self.network.profile.poolings.get(name, gradient) for name in self.blocks]

    @cached_property
    def identity(self) -> str:
        """A digest that two encoders share only if their vectors can be compared."""
        return digest(self._before_projection, self.projection.identity if self.projection else "")

    @property
    def features_identity(self) -> str | None:
        """A digest of all but the projection. None if there is no projection."""
        return self._before_projection if self.projection else None

    @cached_property
    def _before_projection(self) -> str:
        gradients = [self.gradients.identity, self.network.layer or ""] if self.gradients else []
        return digest(self.network.identity, self.inputs.identity, *self.blocks, *gradients)

    @property
    def unprojected(self) -> Self:
        """The encoder that gives the network's own vectors."""
        return type(self)(self.network, self.inputs)

    def reading(self, inputs: Modality) -> Self:
        """The same encoder, with another way to read items."""
        return self if inputs is self.inputs else replace(self, inputs=inputs, former_identity=None)

    def fitted_to(self, dataset: Dataset) -> Self:
        """Fix from `dataset` what would be taken from each item alone, such as a pixel range."""
        return self.reading(self.inputs.fitted_to(dataset))

    def for_documents(self) -> Self:
        """The encoder for items that will be searched, with the model's prompt for those."""
        return self.reading(self.inputs.for_role("document"))

    def for_queries(self) -> Self:
        """The encoder for queries, with the model's prompt for those."""
        return self.reading(self.inputs.for_role("query"))

    def prepare(self, item: Any) -> Prepared:
        """Decode one item, or raise UnreadableItem. It is safe on worker threads."""
        return self.from_windows(self.inputs.windows(item))

    def from_windows(self, contents: list[Any]) -> Prepared:
        has_views = self.gradients is not None and self.gradients.view_count > 0
        return Prepared(list(map(self.inputs.preprocess, contents)), contents * has_views)

    def features(self, items: Sequence[Prepared]) -> np.ndarray:
        """What the projection starts from. Each row depends on its own item alone."""
        names, counts = self.blocks or (OWN,), [len(item.samples) for item in items]
        samples = [sample for item in items for sample in item.samples]
        if self.gradients:
            contents = [content for item in items for content in item.contents]
            with ONE_AT_A_TIME:
                found = self.gradients(samples, contents, names)
        else:
            found = self.network.pool(samples, names)
        blocks = {name: _mean_of_windows(found[name], counts) for name in names}
        if not self.blocks:
            return blocks[OWN]
        return np.hstack([b if is_scaled(name) else unit(b) for name, b in blocks.items()])

    def project(self, features: np.ndarray) -> np.ndarray:
        features = np.asarray(features, np.float32)
        return self.projection(features) if self.projection else features

    def embed(self, items: Sequence[Prepared]) -> np.ndarray:
        return self.project(self.features(items))

    def chunks(self, reader: Reader[Any]) -> Iterator[tuple[list[int], list[Any]]]:
        """A reader's rows and prepared items, in groups that are worth a pass and fit in memory."""
        reader.items_per_job = min(reader.items_per_job, self.inputs.items_per_job)
        self.network.expect(len(reader.dataset))
        passes = 1 + (self.gradients.view_count if self.gradients else 0)
        with progress("Embedding", len(reader.dataset), "items") as reach:
            for chunk in _grouped(reader, self.inputs.chunk_size / passes):
                rows, items = zip(*chunk, strict=True)
                yield list(rows), list(items)
                reach(rows[-1] + 1)

    def stream(self, reader: Reader[Prepared]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Rows and their vectors, a chunk at a time."""
        return ((rows, self.embed(items)) for rows, items in self.chunks(reader))

    def embed_all(self, dataset: Dataset) -> Embedded:
        reader = Reader(dataset, self.prepare)
        rows, vectors = zip(*self.stream(reader), strict=True)
        return Embedded(np.concatenate(vectors), [n for part in rows for n in part], reader.skipped)


def is_scaled(block: str) -> bool:
    """Whether a block needs no scaling to unit length, being a mean of unit vectors."""
    return block.startswith(TOKENS)


def _grouped(entries: Iterable[tuple[int, Any]], most_samples: float) -> Iterator[list[Any]]:
    group, samples = [], 0
    for entry in entries:
        group.append(entry)
        samples += len(getattr(entry[1], "samples", [None]))
        if samples >= most_samples:
            yield group
            group, samples = [], 0
    if group:
        yield group


def _mean_of_windows(vectors: np.ndarray, counts: list[int]) -> np.ndarray:
    """Each item's vector: the mean direction of its windows', at their mean length."""
    if len(vectors) == len(counts):
        return vectors
    starts, lengths = np.cumsum([0, *counts[:-1]]), np.linalg.norm(vectors, axis=1, keepdims=True)
    scale = np.add.reduceat(lengths, starts) / np.array(counts, np.float32)[:, None]
    return unit(np.add.reduceat(unit(vectors), starts)) * scale
