"""The predictions that llama-perplexity saves, and how far two sets of them differ.

It can print that itself, but its logger drops the last lines when the machine is busy.
"""

import struct

import numpy as np
from numpy.typing import NDArray

_HEADER = struct.Struct("<8sIII")
_MAGIC = b"_logits_"


def divergence(reference: bytes, other: bytes) -> float:
    """The mean Kullback-Leibler divergence in nats, or NaN if any logit is.

    Raises `ValueError` unless both are whole files, for the same tokens.
    """
    (tokens, expected), (other_tokens, found) = _rows(reference), _rows(other)
    if tokens != other_tokens or expected.shape != found.shape:
        raise ValueError("the two runs read different tokens")
    total = 0.0
    with np.errstate(all="ignore"):
        for p, q in zip(expected, found, strict=True):
            log_p, log_q = _log_probabilities(p), _log_probabilities(q)
            # Zero stands for anything that is too unlikely to store.
            total += float(np.sum((p[4:] > 0) * np.exp(log_p) * (log_p - log_q)))
    return abs(total) / len(expected)  # rounding can take it just below zero


def _rows(saved: bytes) -> tuple[bytes, NDArray[np.uint16]]:
    """The tokens, and a row for each position in the second half of the context."""
    if len(saved) < _HEADER.size or not saved.startswith(_MAGIC):
        raise ValueError("it saved no predictions")
    _, context, vocabulary, chunks = _HEADER.unpack_from(saved)
    start = _HEADER.size + 4 * context * chunks
    rows, width = chunks * (context - 1 - context // 2), 4 + vocabulary + vocabulary % 2
    if rows < 1 or len(saved) != start + 2 * rows * width:
        raise ValueError("its predictions are cut short")
    return saved[:start], np.frombuffer(saved, "<u2", offset=start).reshape(rows, width)


def _log_probabilities(row: NDArray[np.uint16]) -> NDArray[np.float64]:
    scale, least = row[:4].view("<f4")
    return row[4:].astype(np.float64) * float(scale) + float(least)
