import inspect
import subprocess
import sys

import pytest

from mbc_stream import MBC
from mbc_stream.config import OPTIONS, ModelOptions
from mbc_stream.sklearn import MBCClassifier


def get_defaults(estimator_class):
    return {name: parameter.default for name, parameter in inspect.signature(estimator_class).parameters.items()}


def test_mbc_signature_matches_declared_options():
    assert list(get_defaults(MBC).items()) == [(name, option.default) for name, option in OPTIONS.items()]


def test_sklearn_signature_matches_declared_options():
    defaults = get_defaults(MBCClassifier)
    defaults["seed"] = defaults.pop("random_state")
    assert defaults == {name: option.default for name, option in OPTIONS.items()}


@pytest.mark.parametrize("name", OPTIONS)
def test_mbc_docstring_describes_option(name):
    assert f"\n{name}\n" in inspect.getdoc(MBC)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learner", "hiton"),
        ("adaptation", "locale"),
        ("loss", "l2"),
        ("window", 9),
        ("window", 100.5),
        ("lag", -1),
        ("detector", "adwin"),
        ("nominal", "zip"),
        ("threshold", float("nan")),
        ("network", "model.bif"),
        ("roles", ["text"]),
    ],
)
def test_invalid_option_error_names_option_and_value(name, value):
    with pytest.raises(ValueError, match=f"^{name} ") as error:
        ModelOptions(**{name: value})
    assert repr(value) in str(error.value)


def test_unknown_role_error_names_column_and_role():
    with pytest.raises(ValueError, match=r"roles\['body'\].*'prose'"):
        ModelOptions(roles={"body": "prose"})


def test_plain_options_are_validated_without_heavy_imports():
    program = "import sys; from mbc_stream.config import ModelOptions; ModelOptions(window=99); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "mbc_stream.config" in modules
    assert not {"numba", "river", "numpy"} & set(modules)
