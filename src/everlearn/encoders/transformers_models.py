"""Networks from transformers. It takes seconds to import, so only these functions do."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from everlearn.encoders.timm_models import downloading
from everlearn.errors import EverlearnError
from everlearn.hardware import seeded

UNUSED_WEIGHTS = ("pooler", "masked_spec_embed", "decoder", "num_batches_tracked")


def load_tokenizer(name: str) -> Any:
    import transformers

    with downloading(name):
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_model(name: str) -> Any:
    import transformers

    with downloading(name), _quiet(), seeded(0):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        is_projected = "CLIPVisionModelWithProjection" in (config.architectures or ())
        kind = (
            transformers.CLIPVisionModelWithProjection if is_projected else transformers.AutoModel
        )
        model, loading = kind.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        missing = [
            key for key in loading["missing_keys"] if not any(s in key for s in UNUSED_WEIGHTS)
        ]
        if missing:
            raise EverlearnError(
                f"{name} lacks {len(missing)} of its weights, such as {min(missing)}, so its "
                "vectors would be random. Choose another model."
            )
    return model


def without_decoder(model: Any) -> Any:
    return model.encoder if hasattr(model, "encoder") and hasattr(model, "decoder") else model


@contextmanager
def _quiet() -> Iterator[None]:
    """Loading a backbone without its task head is intended, so it needs no report."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
