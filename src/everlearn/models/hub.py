"""Downloads from the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from everlearn.errors import EverlearnError, first_line, is_out_of_memory


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Explain whatever stops a model from loading."""
    try:
        yield
    except Exception as error:  # the hub's clients raise no common class
        if isinstance(error, EverlearnError) or is_out_of_memory(error):
            raise
        if _is_gated(error):
            raise EverlearnError(
                f"The model '{name}' is gated. Accept its terms on its page at huggingface.co, "
                "then log in with 'hf auth login'."
            ) from error
        raise EverlearnError(
            f"The model '{name}' could not be loaded ({first_line(error)}). Check the name and the "
            "connection."
        ) from error


def _is_gated(error: BaseException | None) -> bool:
    from huggingface_hub.errors import GatedRepoError

    return error is not None and (isinstance(error, GatedRepoError) or _is_gated(error.__cause__))


def cached_commit(name: str, filename: str) -> str | None:
    """The commit that a downloaded model is at. None for a folder."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a hub name
        if not Path(name).exists() and isinstance(f := try_to_load_from_cache(name, filename), str):
            return Path(f).parent.name
    return None
