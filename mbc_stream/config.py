"""The options of a model: their names, types, defaults, validation and help texts.

`ModelOptions` is the only declaration. `OPTIONS` presents it as a table, from which the command line and the daemon
derive their flags and settings. This module imports only the standard library, so that they start quickly.

>>> OPTIONS["window"].plain_type, OPTIONS["window"].default
(<class 'int'>, 5000)
>>> ModelOptions(window=5)
Traceback (most recent call last):
ValueError: window must be an integer from 10 to 10,000,000, not 5.
"""

# ruff: noqa: RUF009  # `_declare` returns a dataclasses.field.

from __future__ import annotations

import dataclasses
import numbers
import pkgutil
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, Literal, NamedTuple, get_args

Adaptation = Literal["local", "global", "none"]
LossName = Literal["zero_one", "hamming"]
Role = Literal["number", "category", "text", "time", "ignored"]

DEFAULT_THRESHOLD = 14.0  # nats


class Constraint(NamedTuple):
    """The values that an option accepts."""

    is_satisfied: Callable[[Any], bool]
    description: str  # completes the sentence "<name> must be ..."

    def check(self, name: str, value: Any) -> None:
        """Raise a ValueError if `value` is not valid for the option `name`."""
        if not self.is_satisfied(value):
            raise ValueError(f"{name} must be {self.description}, not {value!r}.")


class Option(NamedTuple):
    """The declaration of one option."""

    default: Any
    plain_type: Any  # The type in a flag or a settings file, or None if the value is always a Python object.
    description: str  # one line of help
    constraint: Constraint | None


def require_choice(choices: Collection[Any]) -> Constraint:
    """Return the constraint that a value is one of `choices`."""
    return Constraint(lambda value: value in choices, "one of " + ", ".join(map(repr, choices)))


def require_range(number_type: type, low: float, high: float) -> Constraint:
    """Return the constraint that a value is an `int` or a `float` from `low` to `high`, both included."""
    abstract_type: Any = numbers.Integral if number_type is int else numbers.Real
    noun = "an integer" if number_type is int else "a number"

    def is_in_range(value: Any) -> bool:
        return isinstance(value, abstract_type) and bool(low <= value <= high)

    return Constraint(is_in_range, f"{noun} from {low:,} to {high:,}")


def _require_instance(class_path: str, description: str) -> Constraint:
    """Return the constraint that a value is None or an instance of a class, which is imported only when needed."""
    return Constraint(lambda value: value is None or isinstance(value, pkgutil.resolve_name(class_path)), description)


def _is_loss(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, str) and value in get_args(LossName))


def _is_name_collection(value: Any) -> bool:
    return isinstance(value, Collection | None) and not isinstance(value, str)


def _declare(default: Any, plain_type: Any, description: str, constraint: Constraint | None = None) -> Any:
    option = Option(default, plain_type, description, constraint)
    return dataclasses.field(default=default, metadata={"option": option})


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """A validated set of options. `MBC` documents them in full."""

    learner: Any = _declare(
        default=None,
        plain_type=str,  # as `learners.named` takes it
        description="The structure learner, such as tree-tree or order-search:max_treewidth=2,restarts=0.",
        constraint=_require_instance("mbc_stream.learners:Learner", "a learner such as learners.Hiton()"),
    )
    adaptation: Adaptation = _declare(
        default="local",
        plain_type=Adaptation,
        description="What is re-learned after a drift: the affected Markov blankets, the whole network, or nothing.",
        constraint=require_choice(get_args(Adaptation)),
    )
    loss: LossName | Mapping[Any, Any] = _declare(
        default="zero_one",
        plain_type=LossName,
        description="Predict the most probable class vector (zero_one), or each class's most probable value (hamming).",
        constraint=Constraint(_is_loss, '"zero_one", "hamming" or a dict of costs'),
    )
    window: int = _declare(
        default=5000,
        plain_type=int,
        description="The number of recent rows that a model keeps.",
        constraint=require_range(int, 10, 10**7),
    )
    lag: int = _declare(
        default=0,
        plain_type=int,
        description="Use the labels of the row this many rows earlier as features.",
        constraint=require_range(int, 0, 10**5),
    )
    discriminative: bool = _declare(  # Any value is accepted, and is tested for truth.
        default=True,
        plain_type=bool,
        description="Add the discriminative ensemble to the Bayesian network.",
    )
    detector: Any = _declare(
        default=None,
        plain_type=None,
        description="A river drift detector, in place of the built-in Page-Hinkley test.",
        constraint=_require_instance(
            "mbc_stream.drift.river_detectors:RiverDetector", "a river drift detector such as drift.ADWIN()"
        ),
    )
    nominal: Collection[Hashable] | None = _declare(
        default=None,
        plain_type=tuple[str, ...],
        description="The features whose numbers are category codes.",
        constraint=Constraint(_is_name_collection, "a list of names"),
    )
    seed: Any = _declare(  # numpy validates it.
        default=0,
        plain_type=int,
        description="The random seed.",
    )
    threshold: float = _declare(
        default=DEFAULT_THRESHOLD,
        plain_type=float,
        description="The drift alarm threshold, in nats. A lower one detects sooner, with more false alarms.",
        constraint=require_range(float, 1, 500),
    )
    network: Any = _declare(
        default=None,
        plain_type=None,
        description="A Bayesian network to start from.",
        constraint=_require_instance("mbc_stream.network:Network", "a Network, such as read_bif returns"),
    )
    roles: Mapping[Hashable, Role] | None = _declare(
        default=None,
        plain_type=dict[str, Role],
        description="Override the inferred role of a column: number, category, text, time or ignored.",
        constraint=Constraint(lambda value: isinstance(value, Mapping | None), 'a dict such as {"body": "text"}'),
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            if option.constraint:
                option.constraint.check(name, getattr(self, name))
        for column, role in (self.roles or {}).items():
            require_choice(get_args(Role)).check(f"roles[{column!r}]", role)
            if role != "category" and column in (self.nominal or ()):
                raise ValueError(f"{column!r} is nominal, so it cannot have the role {role!r}.")

    @property
    def is_hamming(self) -> bool:
        """Whether each class is decided on its own marginal. A dict without cost matrices means the same."""
        return self.loss == "hamming" or (isinstance(self.loss, Mapping) and not self.loss)


OPTIONS: dict[str, Option] = {field.name: field.metadata["option"] for field in dataclasses.fields(ModelOptions)}
