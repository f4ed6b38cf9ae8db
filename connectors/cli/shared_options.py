"""Options that several commands share. Each dataclass is an option group: see `expand_option_groups`."""

import csv
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from mbc_stream.config import OPTIONS, Role

from ..column_summary import parse_roles
from ..cost_file import CostFile
from .terminal import format_list, print_warning

if TYPE_CHECKING:
    from mbc_stream import MBC

    from ..files import Table

JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ReportOption = Annotated[
    str | None,
    Option(help="Write a page on how good the model is, what it relies on, and what changed.", metavar="FILE.html"),
]
WatchFlag = Annotated[bool, Option(help="Report changes in the inputs. No prediction depends on it.")]
ModelFileArgument = Annotated[str, Argument(help="A saved model.", metavar="MODEL")]
KeepOption = Annotated[str, Option(help="Columns to copy beside the predictions, such as an id.", metavar="A,B")]
PROBABILITY_COLUMN = "probability"


def parse_name_list(text: str | None) -> list[str]:
    """Return the distinct names in `text`, which are separated by commas and may be quoted as in CSV."""
    cells = next(csv.reader([text or ""], skipinitialspace=True))
    names = [cell.strip() for cell in cells]
    return list(dict.fromkeys(name for name in names if name))


def check_output_paths(inputs: list[str | None], outputs: list[str | None]) -> None:
    """Check, before any work is done, that each output can be written and overwrites no input or other output."""
    used_paths = {path.resolve() for path in _to_file_paths(inputs)}
    for path in _to_file_paths(outputs):
        if path.resolve() in used_paths:
            raise ValueError(f"{path} is named twice, and writing it would lose data.")
        is_writable = os.access(path if path.exists() else path.parent, os.W_OK)
        if path.is_dir() or not is_writable:
            raise ValueError(
                f"Cannot write {path}: it is a directory, its directory does not exist, or permission is denied."
            )
        used_paths.add(path.resolve())


def check_output_column_names(classes: Collection[Any], kept_names: Collection[str], has_probability: bool) -> None:
    class_names = set(map(str, classes))
    conflicts = class_names.intersection(kept_names)
    if conflicts:
        raise ValueError(f"--keep cannot copy {format_list(sorted(conflicts))}: the prediction has that name.")
    if has_probability and PROBABILITY_COLUMN in class_names.union(kept_names):
        raise ValueError(
            f"--probability adds a column {PROBABILITY_COLUMN!r}, but a class or a kept column has that name."
        )


def _to_file_paths(names: list[str | None]) -> list[Path]:
    return [Path(name) for name in names if name and name != "-"]


@dataclasses.dataclass
class InputOptions:
    """An input file and the options of its reader."""

    file: Annotated[str, Argument(help="CSV, TSV, JSON, Parquet or ARFF, optionally compressed; - for standard input.")]
    nominal: Annotated[str, Option(help="Columns whose numbers are codes.", metavar="A,B")] = ""
    numeric: Annotated[str, Option(help="Columns to read as numbers, even if many cells are not.", metavar="A,B")] = ""
    drop: Annotated[str, Option(help="Columns to leave out.", metavar="A,B")] = ""
    format: Annotated[str | None, Option(help="An extension such as jsonl or csv.gz, if the name lacks one.")] = None
    encoding: Annotated[str, Option(help="The encoding of a text file, such as cp1252.", show_default=False)] = (
        "utf-8-sig"
    )
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal separator, where it is ambiguous.")] = None
    day_first: Annotated[
        bool | None,
        Option("--day-first/--month-first", help="How to read 01/02/2024, where a column's dates do not show it."),
    ] = None

    def open_table(
        self,
        classes: list[str] | None,
        like: "MBC | None" = None,
        keep: Sequence[str] = (),
        roles: Mapping[str, Role] | None = None,
    ) -> "Table":
        from ..files import read

        return read(
            self.file,
            classes,
            nominal=parse_name_list(self.nominal),
            numeric=parse_name_list(self.numeric),
            drop=parse_name_list(self.drop),
            keep=keep,
            roles=roles,
            day_first=self.day_first,
            format=self.format,
            encoding=self.encoding,
            decimal=self.decimal,
            sparse=True,
            like=like,
        )


@dataclasses.dataclass
class LabelledInputOptions(InputOptions):
    classes: Annotated[
        str | None, Option(help="The columns to predict. An ARFF file may name its own.", metavar="A,B")
    ] = None

    def open_labelled_table(
        self, roles: Mapping[str, Role], like: "MBC | None" = None, keep: Sequence[str] = ()
    ) -> "Table":
        """Open the file with the classes of --classes, else those of the model `like`, else those that it declares."""
        classes = parse_name_list(self.classes) or None
        if classes is None and like is not None:
            classes = [str(name) for name in like.classes]
        table = self.open_table(classes, like, keep, roles)
        if not table.classes:
            raise ValueError(f"Name the columns to predict with --classes. There are {str(table.names)[:200]}.")
        self._check_roles(roles, table.classes)
        return table

    def _check_roles(self, roles: Mapping[str, Role], classes: Sequence[str]) -> None:
        for name in roles:
            if name in classes:
                raise ValueError(f"--roles names {name!r}, which is a class. Only features have roles.")
            if name in parse_name_list(self.drop):
                raise ValueError(f"--roles names {name!r}, which --drop leaves out.")


@dataclasses.dataclass
class CostOptions:
    """Misclassification costs, for a new model or a saved one."""

    costs: Annotated[
        str | None,
        Option(help="Cost matrices as JSON or TOML. Predictions minimise the expected cost.", metavar="FILE"),
    ] = None

    def __post_init__(self) -> None:
        self._cost_file = CostFile(self.costs) if self.costs else None

    def apply_to_model(self, model: "MBC", classes: Collection[Any]) -> None:
        if self._cost_file:
            model.loss = self._cost_file.build_loss(classes)

    def warn_about_unused_costs(self, classes: Mapping[Any, Collection[Any]]) -> None:
        """Warn about costs for values that are not among the values in `classes`."""
        if self._cost_file:
            for warning in self._cost_file.describe_unused_costs(classes):
                print_warning(warning)


# These need no conversion. --nominal belongs to `InputOptions`, since it also affects how a file is read.
_ScalarModelOptions: Any = dataclasses.make_dataclass(
    "_ScalarModelOptions",
    [
        (name, Annotated[option.plain_type, Option(help=option.description)], option.default)
        for name, option in OPTIONS.items()
        if option.plain_type and name not in ("learner", "nominal", "roles")
    ],
)


@dataclasses.dataclass
class NewModelOptions(_ScalarModelOptions):
    """The options of a new model, as `mbc_stream.config` declares them."""

    learner: Annotated[list[str] | None, Option(help=OPTIONS["learner"].description, metavar="NAME[:OPTIONS]")] = None
    roles: Annotated[str, Option(help=OPTIONS["roles"].description, metavar="A=ROLE,B=ROLE")] = ""

    @property
    def column_roles(self) -> dict[str, Role]:
        try:
            return parse_roles(parse_name_list(self.roles))
        except ValueError as error:
            raise ValueError(f"--roles: {error}") from None

    def make_model(self, source: InputOptions) -> "MBC":
        models = list(self.make_models(source).values())
        if len(models) > 1:
            raise ValueError(f"--learner is given {len(models)} times. Give one, or compare them with `evaluate`.")
        return models[0]

    def make_models(self, source: InputOptions) -> dict[str, "MBC"]:
        """Return a new model for each --learner, by its name."""
        from mbc_stream import MBC, learners

        arguments = dataclasses.asdict(self)
        arguments["nominal"] = parse_name_list(source.nominal) or None
        arguments["roles"] = self.column_roles or None
        learner_names = arguments.pop("learner") or ["hiton"]
        return {name: MBC(learners.named(name), **arguments) for name in learner_names}


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command`, so that Typer sees each field of a dataclass parameter as a separate option."""
    groups: dict[str, Any] = {}  # dataclasses by parameter name
    flat_parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat_parameters += inspect.signature(groups[name]).parameters.values()
        else:
            flat_parameters.append(parameter)

    @functools.wraps(command)
    def flat_command(**arguments: Any) -> None:
        grouped = {}
        for name, group in groups.items():
            grouped[name] = group(**{field.name: arguments.pop(field.name) for field in dataclasses.fields(group)})
        command(**grouped, **arguments)

    # Only keyword-only parameters may come without a default after one that has a default.
    keyword_only = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat_parameters]
    flat_command.__signature__ = inspect.Signature(keyword_only)  # type: ignore[attr-defined]
    flat_command.__annotations__ = {parameter.name: parameter.annotation for parameter in keyword_only}
    return flat_command
