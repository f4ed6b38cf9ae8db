"""The options that choose between time folds and shuffled folds."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from typer import Option

import mbc_stream

from .timing_options import TimingOptions

if TYPE_CHECKING:
    from mbc_stream.evaluate.cross_validation import Split

SplitType = Literal["time", "shuffled"]


class SplitChoice(NamedTuple):
    split_type: SplitType
    reason: str  # a clause that follows "because"


@dataclasses.dataclass
class SplitOptions:
    folds: Annotated[int, Option(help="The number of folds.", min=2)] = 5
    split: Annotated[
        SplitType | None,
        Option(help="Train on the past and test on the next block, or shuffle. Default: time, if dates are in order."),
    ] = None
    stratify: Annotated[
        Literal["iterative", "vector", "none"] | None,
        Option(help="Shuffle, and balance each class's values (the default) or whole vectors."),
    ] = None

    def check_conflicts(self, timing: TimingOptions) -> None:
        if self._shuffle_flag and (time_flag := self._get_time_flag(timing)):
            raise ValueError(f"{self._shuffle_flag} shuffles the rows, but {time_flag} needs their order. Give one.")

    def choose_split(self, X: Any, timing: TimingOptions) -> SplitChoice:
        """Choose the type of the folds for all the rows `X`. For time folds, also detect the column of `timing`."""
        if self._shuffle_flag:
            return SplitChoice("shuffled", f"{self._shuffle_flag} is given")
        time_flag = self._get_time_flag(timing)
        timing.detect_sort_column(X)
        if time_flag:
            return SplitChoice("time", f"{time_flag} is given")
        if timing.time:
            return SplitChoice("time", f"the dates in {timing.time!r} are in order")
        return SplitChoice("shuffled", "no column has dates in order")

    def make_splits(self, X: Any, Y: Any, split_type: SplitType, timing: TimingOptions, seed: int) -> list["Split"]:
        if split_type == "shuffled":
            return mbc_stream.evaluate.k_fold(Y, self.folds, self.stratify or "iterative", seed)
        return mbc_stream.evaluate.split_by_time(
            X, Y, self.folds, timing.parsed_delay, time=timing.time, label_time=timing.label_time
        )

    @property
    def _shuffle_flag(self) -> str | None:
        """The given flag that selects shuffled folds."""
        if self.split == "shuffled":
            return "--split shuffled"
        return "--stratify" if self.stratify else None

    def _get_time_flag(self, timing: TimingOptions) -> str | None:
        """Return the first given flag that selects time folds."""
        flags = {
            "--split time": self.split == "time",
            "--label-time": timing.label_time,
            "--delay": timing.parsed_delay,
            "--time": timing.time,
        }
        return next((flag for flag, value in flags.items() if value), None)


def describe_split(choice: SplitChoice, timing: TimingOptions) -> str:
    if choice.split_type == "shuffled":
        return f"Using shuffled folds, because {choice.reason}. If the rows are in time order, use --split time."
    order = f"the order of {timing.time!r}" if timing.time else "file order"
    return (
        f"Using time folds, because {choice.reason}. Each tests a block of rows in {order}, and trains on the earlier "
        f"rows. A row's labels are available {timing.arrival_description}."
    )
