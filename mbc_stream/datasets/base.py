"""The interface that the synthetic streams share."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..preprocessing.values import Name

Columns = dict[Name, Any]
CHUNK_ROWS = 4096  # The rows of a `DriftingStream` depend on this, because it samples a chunk at a time.


class SyntheticStream(abc.ABC):
    """A finite, reproducible stream that is also available as columns."""

    @abc.abstractmethod
    def iter_chunks(self) -> Iterator[tuple[Columns, Columns]]:
        """Yield the stream in the form of `columns`, at most `CHUNK_ROWS` rows at a time."""

    def columns(self) -> tuple[Columns, Columns]:
        """Generate the whole stream at once.

        Returns
        -------
        X, Y
            The features and the labels, each as a dict of arrays, which pandas and the model's `_many` methods accept.
        """
        feature_chunks, label_chunks = zip(*self.iter_chunks(), strict=True)
        return _concatenate_chunks(feature_chunks), _concatenate_chunks(label_chunks)


def check_minimum(option_name: str, value: int, minimum: int) -> None:
    if not value >= minimum:
        raise ValueError(f"{option_name} must be at least {minimum}, not {value!r}.")


def _concatenate_chunks(chunks: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
