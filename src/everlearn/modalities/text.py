"""Texts. A sample is token ids, and a batch is padded with -1."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer

from everlearn import storage
from everlearn.data.texts import decode_text
from everlearn.errors import UnreadableItem
from everlearn.modalities.base import Reading, Sequential

TOKENIZER = "tokenizer.json"
PADDING = -1
UNPOOLED = -2
"""A token that is attended to but left out of the pooling is given as UNPOOLED − its id."""
CHARACTERS_PER_TOKEN = 32  # far above any real text; it only bounds the tokenizer's work
WINDOW_FILL = 0.9  # a word that is cut in two may take more tokens than it did whole
DROPPED_WORDS = 0.2
EXCERPT_WORDS, EXCERPT_CHARACTERS = 64, 512


class Tokenizing(Reading):
    max_tokens: int
    lower_case: bool = False
    prompt: str = ""
    """Put before every text."""
    role_prompts: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """What takes its place for a "query" or a "document"."""
    pool_prompt: bool = True


class TextModality(Sequential):
    name = "text"
    settings: Tokenizing
    example = "an example"
    batch_budget = 2048
    chunk_size = 4096

    def __init__(self, settings: Tokenizing, definition: str) -> None:
        """`definition` is the content of a tokenizer.json."""
        self.settings, self.tokenizer = settings, Tokenizer.from_str(definition)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    @classmethod
    def open(cls, settings: dict[str, Any], folder: Path) -> Self:
        try:
            return cls(Tokenizing.parse(settings), (folder / TOKENIZER).read_text("utf-8"))
        except Exception as error:  # tokenizers raises the bare class
            raise storage.damaged(folder / TOKENIZER, error) from error

    def save(self, folder: Path) -> None:
        storage.write_text(folder / TOKENIZER, self.tokenizer.to_str())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, and a tokenizer is slow to copy

    def decode(self, item: Any) -> str:
        return decode_text(item)

    def split(self, content: str) -> list[str]:
        room = self.settings.max_tokens - len(self._tokens("").ids) if self.settings.prompt else 0
        room = max(1, room or self.settings.max_tokens - self._special_count)
        if len(content.encode()) < room:
            return [content]
        offsets = self.tokenizer.encode(content, add_special_tokens=False).offsets
        if len(offsets) <= room:
            return [content]
        count = min(len(offsets), math.ceil(len(offsets) / (WINDOW_FILL * room)))
        cuts = sorted({offsets[len(offsets) * n // count][0] for n in range(1, count)})
        windows = (content[start:end].strip() for start, end in pairwise([0, *cuts, None]))
        return list(filter(None, windows))

    def preprocess(self, content: str) -> np.ndarray:
        limit = self.settings.max_tokens
        tokens = self._tokens(content[: limit * CHARACTERS_PER_TOKEN])
        ids = np.array(tokens.ids)
        if not len(ids):
            raise UnreadableItem("the text has no tokens")
        if len(ids) > limit:  # special tokens at the end stay
            closing = tokens.special_tokens_mask[::-1].index(0)
            ids = np.delete(ids, slice(limit - closing, len(ids) - closing))
        if self.settings.prompt and not self.settings.pool_prompt:
            marks = self._tokens("").special_tokens_mask
            prompt = slice(len(marks) - marks[-1])
            ids[prompt] = UNPOOLED - ids[prompt]
        return ids

    def _tokens(self, content: str) -> Any:
        text = self.settings.prompt + content
        return self.tokenizer.encode(text.lower() if self.settings.lower_case else text)

    @property
    def _special_count(self) -> int:
        return self.tokenizer.num_special_tokens_to_add(False)

    def view(self, content: str, rng: np.random.Generator) -> str:
        words = content.split()
        return " ".join(word for word in words if rng.random() >= DROPPED_WORDS) or content

    def excerpt(self, content: str, rng: np.random.Generator) -> str:
        words = content.split()
        start = rng.integers(max(1, len(words) - EXCERPT_WORDS + 1))
        return " ".join(words[start : start + EXCERPT_WORDS])[:EXCERPT_CHARACTERS]

    def to_bytes(self, content: str) -> bytes:
        return content.encode()

    def from_bytes(self, stored: bytes) -> str:
        return stored.decode(errors="ignore")

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return (2 * EXCERPT_CHARACTERS,)

    def collate(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        lengths = np.array([len(sample) for sample in samples])
        batch = np.full((len(samples), lengths.max()), PADDING)
        batch[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(samples)
        return batch

    def for_role(self, role: str) -> Self:
        prompt = self.settings.role_prompts.get(role)
        return self if prompt is None else self.changed(prompt=prompt)

    @property
    def identity(self) -> str:
        return storage.digest(super().identity, self._behaviour)

    @cached_property
    def _behaviour(self) -> str:
        """The vocabulary, and how awkward text is cut. A tokenizer's file varies by version."""
        vocabulary = self.tokenizer.get_vocab()
        ordered = sorted(vocabulary, key=vocabulary.__getitem__)
        words = ordered[:: len(ordered) // 50 + 1]
        awkward = " Éa  İß ﬁ\tx\ny don't 3.14 12345 a_b-c 猫と犬 😀 " + " ".join(words)
        return storage.digest(*ordered, str(self.tokenizer.encode(awkward + awkward.upper()).ids))
