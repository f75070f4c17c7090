"""An encoder as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from everlearn.boosting.adapt import Adaptation
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, warn_of_skipped
from everlearn.data.opening import open_data
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import with_blocks
from everlearn.encoders.loading import Model, load
from everlearn.errors import EverlearnError


class Embedder(TransformerMixin, BaseEstimator):
    """Turn images, texts or clips into vectors, adapted to your data without labels.

    It takes a list, an array, a column or a data frame, with texts, paths or pixels. A pickle
    holds what was learnt and the model's name, but not its weights.

    Args:
        model: A run, RUN@VERSION, a boosted encoder or a Hugging Face name.
        text_column: A data frame's column of texts or paths, if its name does not make it obvious.
        truncate: Read only the start of a long text or clip, and the centre of a long image.
        random_state: The seed of the views that `fit` makes.
    """

    def __init__(
        self,
        model: Model,
        *,
        text_column: str | None = None,
        truncate: bool = False,
        random_state: int = 0,
    ) -> None:
        self.model, self.text_column = model, text_column
        self.truncate, self.random_state = truncate, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn a projection from these items alone. `y` is not used."""
        return self._learn(X, load(self.model, truncate=self.truncate), None)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from more items, keeping what earlier ones taught. `y` is not used."""
        if not hasattr(self, "statistics_"):
            return self.fit(X)
        return self._learn(X, replace(self.encoder_, projection=None), self.statistics_)

    def transform(self, X: Any) -> np.ndarray:
        """One float32 row for each item. An unreadable item is an error."""
        return self.encoder_.encode(self._dataset(X, self.encoder_))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"embedder{n}" for n in range(self.encoder_.width)], object)

    @property
    def encoder_(self) -> Encoder:
        """The adapted encoder, which `everlearn.index` and the other verbs take as a model."""
        check_is_fitted(self, "statistics_")
        if "_encoder" not in vars(self):
            self._encoder = self._reopened()
        return self._encoder

    def _learn(self, items: Any, encoder: Encoder, statistics: Any) -> Self:
        dataset = self._dataset(items, encoder)
        encoder = encoder.fitted_to(dataset) if statistics is None else encoder
        adaptation = Adaptation(encoder, statistics, seed=self.random_state or 0)
        warn_of_skipped(adaptation.add(replace(dataset, labels=[None] * len(dataset))))
        self._encoder = encoder = adaptation.encoder
        self.statistics_ = adaptation.statistics
        self._parts = encoder.inputs.settings.model_dump(), encoder.blocks, encoder.identity
        self._learnt: dict[str, Any] = {"projection": encoder.projection, "vote": encoder.vote}
        return self

    def _reopened(self) -> Encoder:
        (settings, blocks, identity), encoder = self._parts, load(self.model)
        encoder = encoder.reading(encoder.inputs.changed(**settings))
        encoder = encoder if encoder.blocks == blocks else with_blocks(encoder, list(blocks))
        if (encoder := replace(encoder, **self._learnt)).identity != identity:
            raise EverlearnError(
                f"{self.model} has changed since this Embedder was fitted. Fit it again, or name "
                "the earlier model, as in RUN@VERSION."
            )
        return encoder

    def _dataset(self, items: Any, encoder: Encoder) -> Dataset:
        if isinstance(items, np.ndarray) and items.shape[1:] == (1,) and items.dtype.kind in "OU":
            items = items[:, 0]  # as a ColumnTransformer passes one column
        items = list(items) if isinstance(items, tuple) else items  # it is not (items, labels)
        return open_data(items, encoder.modality, Columns(self.text_column))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_encoder"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags
