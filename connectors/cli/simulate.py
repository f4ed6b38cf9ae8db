"""The `simulate` command."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

import mbc_stream

from .shared_options import JsonFlag, check_output_paths, expand_option_groups, parse_name_list
from .terminal import format_list, open_progress_bar, print_to_stderr

if TYPE_CHECKING:
    from mbc_stream.datasets import DriftingStream, Tickets

_DEFAULT_CLASS_COUNT = 5
_MAX_CLASS_COUNT = 2000


@dataclasses.dataclass
class NetworkOptions:
    """The options of a stream that is drawn from networks."""

    network: Annotated[str | None, Option(help="A BIF or XMLBIF file. Default: a random MBC.", metavar="FILE")] = None
    classes: Annotated[
        str | None, Option(help="The number of classes (5), or with --network their names.", metavar="N|A,B")
    ] = None
    features: Annotated[int, Option(help="The number of features of a random MBC.", min=0, max=10_000)] = 10
    changed: Annotated[float, Option(help="The fraction of the nodes that a drift changes.")] = 0.2
    change: Annotated[Literal["structure", "parameters"], Option(help="What a drift changes.")] = "structure"
    drift: Annotated[Literal["abrupt", "gradual", "recurring"], Option(help="The type of drift.")] = "abrupt"
    width: Annotated[int, Option(help="The length of a gradual drift, in rows.")] = 1000

    def make_stream(self, concepts: int, length: int, seed: int) -> "DriftingStream":
        if self.network:
            first_network = mbc_stream.read_bif(
                self.network, parse_name_list(self.classes), strict=False, infer_types=False
            )
            class_count = 0
        else:
            first_network = None
            class_count = _parse_class_count(self.classes)
        return mbc_stream.datasets.DriftingStream(
            first_network,
            classes=class_count,
            features=self.features,
            concepts=concepts,
            length=length,
            changed=self.changed,
            change=self.change,
            drift=self.drift,
            width=self.width,
            seed=seed,
        )


@expand_option_groups
def simulate(
    *,
    output: Annotated[str, Option(help="A .csv, .tsv, .jsonl or .parquet file, or - to print CSV.")] = "-",
    tickets: Annotated[bool, Option("--tickets", help="Support tickets with text and times, not a network.")] = False,
    concepts: Annotated[int, Option(help="The number of successive concepts.", max=10_000)] = 5,
    length: Annotated[int, Option(help="The number of rows of each concept.")] = 5000,
    seed: Annotated[int, Option(min=0)] = 0,
    options: NetworkOptions,
    as_json: JsonFlag = False,
) -> None:
    """Write a synthetic drifting stream, and print which variables change where.

    \b
    Examples:
      mbc-stream simulate --tickets --output tickets.csv
      mbc-stream simulate | mbc-stream run - --classes c0,c1,c2,c3,c4
      mbc-stream simulate --network alarm.bif --classes HYPOVOLEMIA,LVFAILURE --output alarm.parquet
    """
    check_output_paths(inputs=[options.network], outputs=[output])
    if tickets and options != NetworkOptions():
        raise ValueError("--tickets takes --concepts, --length and --seed. Leave out --classes, --drift and the like.")
    stream: DriftingStream | Tickets
    if tickets:
        stream = mbc_stream.datasets.Tickets(concepts=concepts, length=length, seed=seed)
    else:
        stream = options.make_stream(concepts, length, seed)
    if output == "-":
        _write_stream(stream, output, "jsonl" if as_json else None)
        print_to_stderr(_summarize_stream(stream, as_json))
    else:
        _write_stream(stream, output, None)
        print(_summarize_stream(stream, as_json))


def _parse_class_count(text: str | None) -> int:
    if not text:
        return _DEFAULT_CLASS_COUNT
    if not text.isdecimal() or int(text) > _MAX_CLASS_COUNT:
        raise ValueError(f"Without --network, --classes is a number up to {_MAX_CLASS_COUNT:,}, not {text!r}.")
    return int(text)


def _write_stream(stream: "DriftingStream | Tickets", path: str, format: str | None) -> None:
    from ..files.blocks import count_rows
    from ..files.writers import open_writer

    row_count = 0
    with open_writer(path, format) as write, open_progress_bar() as show_progress:
        for X, Y in stream.iter_chunks():
            write(X | Y)
            row_count += count_rows(Y)
            show_progress(row_count / len(stream), f"{row_count:,} rows")


def _summarize_stream(stream: "DriftingStream | Tickets", as_json: bool) -> str:
    changes = {row: sorted(map(str, names)) for row, names in stream.change_points.items()}
    classes: tuple[object, ...]
    if isinstance(stream, mbc_stream.datasets.Tickets):
        row_noun = "made-up tickets"
        classes = stream.classes
        descriptions = stream.changes
    else:
        row_noun = "rows"
        classes = stream.networks[0].classes
        descriptions = {row: f"{format_list(names)} changed" for row, names in changes.items()}
    if as_json:
        return json.dumps({"rows": len(stream), "classes": classes, "changes": changes})
    lines = [f"{len(stream):,} {row_noun}, with the classes {format_list(classes)}"]
    lines += [f"  row {row:,}: {description}" for row, description in descriptions.items()]
    return "\n".join(lines)
