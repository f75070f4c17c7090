"""Move an index to another encoder, and back."""

from typing import Any

from everlearn.data.columns import Columns
from everlearn.data.dataset import warn_of_skipped
from everlearn.data.opening import Data, open_data
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import BOOSTED_FORMAT, Boosted, with_int8
from everlearn.encoders.loading import Model, load
from everlearn.errors import EverlearnError
from everlearn.indexing.embedding import encoder_of, new_state
from everlearn.indexing.moving import MOST_PAIRS, Move
from everlearn.indexing.originals import surviving
from everlearn.indexing.snapshot import is_same_encoder
from everlearn.indexing.states import MAPPED, Vectors, sample
from everlearn.indexing.store import Store
from everlearn.progress import log

FITTING_SAMPLE = 1000
LEAST_EXPLAINED = 0.5


def upgrade(
    store: Store,
    model: Model,
    data: Data | None,
    columns: Columns,
    old_model: "Model | None",
    is_forced: bool,
) -> Move:
    """Move an index to `model`. If it has that one already, its mapped vectors are made anew."""
    current, encoder = store.states()[0], load(model).for_documents()
    if encoder.modality != current.state.modality:
        raise EverlearnError(
            f"The index holds {current.state.modality} items, and that model takes "
            f"{encoder.modality}. Choose another."
        )
    dataset = (
        None if data is None else open_data(data, encoder.modality, columns).sample(MOST_PAIRS)
    )
    # What the index fixed about reading its items stays, so that kept features stay valid.
    reading = _reading_of(current)
    encoder = load(encoder, truncate=bool(reading.get("truncate")))
    if value_range := reading.get("value_range"):
        if not getattr(encoder.inputs.settings, "value_range", None):
            encoder = load(encoder, value_range=value_range)
    elif examples := surviving(store, sample(store.contents(), FITTING_SAMPLE)) or dataset:
        encoder = encoder.fitted_to(examples)
    encoder = _keeping_int8(encoder, current)
    if not is_same_encoder(encoder, current.state.identity):
        target = new_state(store.folder, encoder)
    elif (current.kinds == MAPPED).any():
        target = Vectors(store.folder, current.state.emptied())
    else:
        raise EverlearnError("The index already has that encoder. Give a newer one.")
    (move := Move(store, encoder, target, dataset, old_model, is_forced)).run()
    warn_of_skipped(move.skipped)
    if move.quality and move.quality.explained_variance < LEAST_EXPLAINED:
        log.warning(
            f"The map explains only {max(move.quality.explained_variance, 0):.0%} of the new "
            "vectors. Upgrade again with more DATA to improve it, or undo it with 'rollback'."
        )
    return move


def _keeping_int8(encoder: Encoder, current: Vectors) -> Encoder:
    """A --fast index stays so if only its projection changes, since its features then hold."""
    if (fast := with_int8(encoder, current.encoder_folder)) is encoder:
        return encoder
    if fast.features_identity and fast.features_identity == current.state.features_identity:
        return fast
    log.info("The index was made with --fast. From here on it uses the full model.")
    return encoder


def _reading_of(state: Vectors) -> dict[str, Any]:
    if not BOOSTED_FORMAT.holds(state.encoder_folder):
        return {}
    saved = Boosted.read(state.encoder_folder)
    # Version 1 always truncated, which was not its user's choice.
    return (saved.preprocessing or {}) | ({"truncate": False} if saved.former_identity else {})


def rollback(store: Store, model: "Model | None") -> Move:
    states = store.states()
    if len(states) < 2:
        raise EverlearnError(
            "The index has never been upgraded, so there is nothing to undo. To take a labelling "
            "back, use 'everlearn undo'."
        )
    target = Vectors(store.folder, states[1].state.emptied())
    (move := Move(store, encoder_of(states[1], model), target, is_forced=True)).run()
    return move
