"""Splits strings into tokens: the whole value, its words, and their character n-grams. A token is a 64-bit hash.

In a script without spaces, such as Chinese or Thai, each pair of characters is a word and each character an n-gram.
"""

from __future__ import annotations

import functools
import math
import unicodedata

import numpy as np

from ..native import F32, I32, I64, Struct, entry_point, inline, kernel
from ..native.cpython import list_get, read_character, string_length

MAX_TEXT_LENGTH = 5000  # Characters beyond this length are not read.
NGRAM_LENGTH = 4  # In characters. The two boundaries of a word count as characters.

_BMP_SIZE = 1 << 16  # Characters past it, such as emoji and rare ideographs, count as a script without spaces.
_UNSPACED_SCRIPT_FLAG = 1 << 21  # A bit above every code point.
_UNSPACED_SCRIPT_RANGES = [
    (0x0E00, 0x0EFF),  # Thai and Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x31FF),  # Kana, Bopomofo and neighboring blocks
    (0x3400, 0x9FFF),  # CJK ideographs
    (0xF900, 0xFAFF),  # CJK compatibility ideographs
]
_VALUE_TOKEN_WEIGHT = 0.5
_TEXT_L2_NORM = 2.0  # The norm of a text's token weights, so that a long text has no more weight than a short one.
_FNV_PRIME = 0x100000001B3
_VALUE_TOKEN, _WORD_TOKEN, _NGRAM_TOKEN = range(1, 4)  # Each token type has its own hash seed.


class TokenBuffer(Struct):
    """A fixed-capacity list of tokens, of which the first `count` are in use."""

    count: int
    hashes: I64  # By token, as are the next four arrays.
    weights: F32
    variable_ids: I32  # The column of the token.
    start_offsets: I32  # The span of the token's word in the text. Both offsets are 0 for a whole value.
    end_offsets: I32
    character_table: I32
    normalized_text: I32  # Work array: the normalized characters of a text, between two separators.

    def __init__(self, capacity: int, has_texts: bool) -> None:
        self.hashes = np.empty(capacity, np.int64)
        self.weights = np.empty(capacity, np.float32)
        self.variable_ids = np.empty(capacity, np.int32)
        self.start_offsets = np.empty(capacity, np.int32)
        self.end_offsets = np.empty(capacity, np.int32)
        if has_texts:
            self.character_table = build_character_table()
            self.normalized_text = np.zeros(MAX_TEXT_LENGTH + 2, np.int32)


@functools.cache
def build_character_table() -> I32:
    """Return the lower-case NFKC form of each code point, or 0 for a separator.

    Characters of scripts without spaces also have the bit `_UNSPACED_SCRIPT_FLAG`.
    """
    characters = np.array([_normalize_character(chr(code_point)) for code_point in range(_BMP_SIZE)], np.int32)
    for first, last in _UNSPACED_SCRIPT_RANGES:
        characters[(characters >= first) & (characters <= last)] |= _UNSPACED_SCRIPT_FLAG
    return characters


def normalize_word(word: str) -> str:
    """Return `word` with its characters normalized as in tokens."""
    return word.translate(_build_translation_table())  # This leaves the characters past the table as they are.


def has_multiple_words(value: str) -> bool:
    """Return whether `value` has spaces between words, or is written in a script without spaces."""
    if len(value.split(maxsplit=1)) > 1:
        return True
    return (
        not value.isascii()
        and sum(first <= ord(c) <= last for c in value for first, last in _UNSPACED_SCRIPT_RANGES) > 2
    )


def tokenize_texts(texts: list[str], variable_id: int) -> tuple[TokenBuffer, I64]:
    """Return the word tokens of the `texts` of column `variable_id`, and for each token the index of its text."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    tokens = TokenBuffer(int(np.minimum(lengths, MAX_TEXT_LENGTH).sum()) + 1, has_texts=True)
    end_indices = np.empty(len(texts), np.int64)
    _tokenize_texts(tokens, variable_id, id(texts), end_indices)
    return tokens, np.repeat(np.arange(len(texts)), np.diff(end_indices, prepend=0))


@inline
def seed_hash(variable_id: int, token_type: int) -> int:
    return (variable_id << 3 | token_type) * 0x2545F4914F6CDD1D


@inline
def update_hash(token_hash: int, value: int) -> int:
    return (token_hash ^ (token_hash >> 32) ^ value) * _FNV_PRIME


@kernel
def hash_string(variable_id: int, text_address: int) -> int:
    token_hash = seed_hash(variable_id, _VALUE_TOKEN)
    for index in range(min(string_length(text_address), MAX_TEXT_LENGTH)):
        token_hash = update_hash(token_hash, read_character(text_address, index))
    return token_hash


@inline
def hash_number(variable_id: int, number: int) -> int:
    return update_hash(update_hash(seed_hash(variable_id, 0), number), 0)


@kernel
def add_token(tokens: TokenBuffer, token_hash: int, variable_id: int, word_start: int, word_end: int) -> None:
    i = tokens.count
    tokens.hashes[i] = token_hash
    tokens.weights[i] = _VALUE_TOKEN_WEIGHT
    tokens.variable_ids[i] = variable_id
    tokens.start_offsets[i] = word_start
    tokens.end_offsets[i] = word_end
    tokens.count = i + 1


@kernel
def add_word_tokens(tokens: TokenBuffer, variable_id: int, text_address: int) -> None:
    """Add the words of the string at `text_address`. There are at most as many as it has characters."""
    length = min(string_length(text_address), MAX_TEXT_LENGTH)
    characters = tokens.normalized_text[1:]
    for index in range(length):
        character = read_character(text_address, index)
        characters[index] = (
            tokens.character_table[character] if character < _BMP_SIZE else character | _UNSPACED_SCRIPT_FLAG
        )
    characters[length] = 0
    word_start = 0
    while word_start < length:
        if not characters[word_start]:
            word_start += 1
            continue
        word_end = word_start + 1
        while characters[word_end] and (characters[word_end] ^ characters[word_start]) & _UNSPACED_SCRIPT_FLAG == 0:
            word_end += 1
        if characters[word_start] & _UNSPACED_SCRIPT_FLAG and word_end - word_start > 2:
            for pair_start in range(word_start, word_end - 1):
                _add_span_token(
                    tokens, variable_id, _WORD_TOKEN, pair_start + 1, pair_start + 3, pair_start, pair_start + 2
                )
        else:
            _add_span_token(tokens, variable_id, _WORD_TOKEN, word_start + 1, word_end + 1, word_start, word_end)
        word_start = word_end


@kernel
def add_ngram_tokens(tokens: TokenBuffer, variable_id: int, first_word: int) -> None:
    """Add the n-grams of the word tokens from index `first_word` on, and set the weights of both.

    Call it directly after `add_word_tokens`. It adds at most two tokens for each character.
    """
    for word in range(first_word, tokens.count):
        word_start = tokens.start_offsets[word]
        word_end = tokens.end_offsets[word]
        if tokens.normalized_text[word_start + 1] & _UNSPACED_SCRIPT_FLAG:
            for start in range(word_start + 1, word_end + 1):
                _add_span_token(tokens, variable_id, _NGRAM_TOKEN, start, start + 1, word_start, word_end)
        else:
            for start in range(word_start, word_end + 3 - NGRAM_LENGTH):
                _add_span_token(tokens, variable_id, _NGRAM_TOKEN, start, start + NGRAM_LENGTH, word_start, word_end)
    weight = _TEXT_L2_NORM / math.sqrt(max(tokens.count - first_word, 1))
    for i in range(first_word, tokens.count):
        tokens.weights[i] = weight


@kernel
def _add_span_token(
    tokens: TokenBuffer, variable_id: int, token_type: int, start: int, end: int, word_start: int, word_end: int
) -> None:
    """Add the token for `normalized_text[start:end]`, which is part of the word `text[word_start:word_end]`."""
    token_hash = seed_hash(variable_id, token_type)
    for index in range(start, end):
        token_hash = update_hash(token_hash, tokens.normalized_text[index])
    add_token(tokens, token_hash, variable_id, word_start, word_end)


@entry_point
def _tokenize_texts(tokens: TokenBuffer, variable_id: int, texts_address: int, end_indices: I64) -> None:
    for i in range(len(end_indices)):
        add_word_tokens(tokens, variable_id, list_get(texts_address, i))
        end_indices[i] = tokens.count


def _normalize_character(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] not in "LMN" and category not in ("Sc", "So"):
        return 0
    normalized = unicodedata.normalize("NFKC", character).lower()
    code_point = ord(normalized) if len(normalized) == 1 else ord(character)
    is_symbol = category[0] == "S"  # A currency sign or a pictograph is a word by itself.
    return code_point | _UNSPACED_SCRIPT_FLAG if is_symbol else code_point


@functools.cache
def _build_translation_table() -> memoryview:
    return (build_character_table() & ~_UNSPACED_SCRIPT_FLAG).data
