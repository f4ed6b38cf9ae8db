import sys
import types

import pytest

from mbc_stream.native.fingerprint import compute_fingerprint
from mbc_stream.native.precompile import get_signature

SOURCE = '''
import numpy as np
from mbc_stream.native import F32, F64, Struct, entry_point, inline, unchecked

SCALE = 2.0
OFFSETS = np.array([1.0, 2.0])
UNUSED = 5

class Inner(Struct):
    values: F64

class Outer(Struct):
    inner: Inner
    count: int

    def reset(self):
        self.count = 0

@inline
def scale_value(value: float) -> float:
    """Return a multiple."""
    return value * SCALE + OFFSETS[0] + 0.5  # a comment

@entry_point
def read_first(outer: Outer) -> float:
    first = outer.inner.values[0]
    return scale_value(first)
'''


@pytest.fixture
def fingerprint_source(monkeypatch):
    def fingerprint_source(source):
        module = types.ModuleType("example")
        monkeypatch.setitem(sys.modules, "example", module)
        exec(source, vars(module))
        return compute_fingerprint(module.read_first.py_func, get_signature(module.read_first))

    return fingerprint_source


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("value * SCALE", "value / SCALE"),
        ("SCALE = 2.0", "SCALE = 3.0"),
        ("0.5", "0.25"),
        ("[1.0, 2.0]", "[4.0, 2.0]"),
        ("@inline", "@unchecked"),
        ("values: F64", "values: F32"),
        ("    inner: Inner\n    count: int", "    count: int\n    inner: Inner"),
    ],
)
def test_edit_to_compiled_code_changes_the_fingerprint(fingerprint_source, old, new):
    assert fingerprint_source(SOURCE.replace(old, new)) != fingerprint_source(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a comment", "another comment"),
        ("Return a multiple.", "Return the scaled value."),
        ("UNUSED = 5", "UNUSED = 6\n\n"),
        ("self.count = 0", "self.count = 1"),
        (
            "    first = outer.inner.values[0]\n    return scale_value(first)",
            "    head = outer.inner.values[0]\n    return scale_value(head)",
        ),
    ],
)
def test_edit_outside_compiled_code_keeps_the_fingerprint(fingerprint_source, old, new):
    assert old in SOURCE
    assert fingerprint_source(SOURCE.replace(old, new)) == fingerprint_source(SOURCE)
