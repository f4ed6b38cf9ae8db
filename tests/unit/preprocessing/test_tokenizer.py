import re

from hypothesis import given
from hypothesis import strategies as st

from mbc_stream.preprocessing.tokenizer import normalize_word, tokenize_texts


def split_words(text):
    tokens, _ = tokenize_texts([text], 0)
    spans = zip(tokens.start_offsets[: tokens.count], tokens.end_offsets[: tokens.count], strict=True)
    return [normalize_word(text[start:saved_row_count]) for start, saved_row_count in spans]


@given(st.text("abcXYZéÖяД019 .,-!\n", max_size=40))
def test_words_match_a_regular_expression(text):
    assert split_words(text) == re.findall(r"\w+", text.lower())


def test_unspaced_script_gives_character_pairs_and_combining_marks_stay_in_their_word():
    assert split_words("请退款 iPhone坏了 हिन्दी") == ["请退", "退款", "iphone", "坏了", "हिन्दी"]
