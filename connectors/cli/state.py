"""The `state` command and its subcommands."""

import contextlib
import inspect
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer import Argument, Option

from ..daemon.cli_flags import add_setting_flags
from ..formatting import format_count
from .shared_options import JsonFlag, ModelFileArgument, check_output_paths
from .terminal import format_list, map_errors_to_exit_codes, print_warning, replace_control_characters

if TYPE_CHECKING:
    from mbc_stream import MBC

    from ..daemon.state.locator import DaemonState

PartitionOption = Annotated[int | None, Option(help="Only this partition.", metavar="N")]
KeyOption = Annotated[str | None, Option(help="In mode key: the model's key.", metavar="TEXT")]

# These locate the state. The daemon's other flags are accepted but hidden, so that its command line can be pasted.
_VISIBLE_SETTINGS = {"config", "state", "file", "mode", "brokers", "topic", "labels_topic", "group"}

state_app = typer.Typer(
    help="Inspect a daemon's state, back it up, swap its model, or move its offsets.\n\n"
    "Each subcommand takes the daemon's own flags, --config and environment. Those that change the state need the "
    "daemon stopped.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _register_subcommand(name: str) -> Callable[[Callable[..., None]], None]:
    """Return a decorator that registers a subcommand, which receives the daemon's settings as `**flags`."""

    def register(command: Callable[..., None]) -> None:
        *own_parameters, _ = inspect.signature(command).parameters.values()
        annotations = command.__annotations__
        flags = inspect.signature(add_setting_flags(command)).parameters.values()
        for setting in command.__annotations__.keys() - _VISIBLE_SETTINGS:
            _, option = get_args(command.__annotations__[setting])
            option.hidden = True
        command.__annotations__ = annotations | command.__annotations__
        command.__signature__ = inspect.Signature([*own_parameters, *flags])  # type: ignore[attr-defined]
        state_app.command(name)(map_errors_to_exit_codes(command))

    return register


@_register_subcommand("show")
def show_state(
    partition: PartitionOption = None, key: KeyOption = None, as_json: JsonFlag = False, **flags: Any
) -> None:
    """List the newest checkpoints, with their offsets, waiting records and models.

    \b
    Examples:
      mbc-stream state show --state mbc-state
      mbc-stream state show --brokers localhost:9092 --topic events
    """
    from ..daemon.state.summary import summarize_state

    with _open_state_from_flags(flags, writable=False) as state:
        summary = summarize_state(state, partition, key)
    if as_json:
        print(json.dumps(summary))
        return
    print(replace_control_characters(f"The state in {summary['place']}, of mode {summary['mode']}"))
    for partition_summary in summary["partitions"]:
        _print_partition(partition_summary)


@_register_subcommand("export")
def export_model(
    model_file: ModelFileArgument, partition: PartitionOption = None, key: KeyOption = None, **flags: Any
) -> None:
    """Save the model of the newest checkpoint.

    \b
    Example:
      mbc-stream state export monday.mbc --config serve.toml --partition 0
    """
    from ..daemon.state.model_transfer import find_model

    check_output_paths(inputs=[flags["file"], flags["config"]], outputs=[model_file])
    with _open_state_from_flags(flags, writable=False) as state:
        found = find_model(state, partition, key)
    found.model.save(model_file)
    size = format_count(found.model.rows, "row")
    print(replace_control_characters(f"Saved the model of partition {found.partition}, with {size}, as {model_file}."))
    for position in found.positions:
        print(f"  {_describe_offset(position)}")


@_register_subcommand("import")
def import_model(
    model_file: ModelFileArgument, partition: PartitionOption = None, key: KeyOption = None, **flags: Any
) -> None:
    """Replace the daemon's model with a saved one. To keep the current one, export it first.

    \b
    Example:
      mbc-stream state import monday.mbc --config serve.toml
    """
    from ..daemon.state.model_transfer import import_model

    with _open_state_from_flags(flags, writable=True) as state:
        for swap in import_model(state, model_file, partition, key):
            _print_swap(swap.partition, swap.old_model, swap.new_model)


@_register_subcommand("backup")
def back_up_state(
    directory: Annotated[str, Argument(help="A new directory.", metavar="DIRECTORY")], **flags: Any
) -> None:
    """Copy the checkpoints. A daemon resumes from the copy with --state DIRECTORY.

    \b
    Example:
      mbc-stream state backup before-upgrade --config serve.toml
    """
    from ..daemon.state.backup import back_up_state

    with _open_state_from_flags(flags, writable=False) as state:
        back_up_state(state, Path(directory))
    print(replace_control_characters(f"Copied the checkpoints in {state} to {directory}."))


@_register_subcommand("offsets")
def reset_offsets(
    to: Annotated[
        str,
        Option(
            help="earliest, latest, an offset or a line's number, or an ISO 8601 time. After another tool has reset "
            "the group's offsets: group follows that, and checkpoint undoes it.",
            metavar="TARGET",
        ),
    ],
    partition: PartitionOption = None,
    source: Annotated[str | None, Option(help="Only this input topic.", metavar="TOPIC")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print what would change.")] = False,
    **flags: Any,
) -> None:
    """Set the offsets from which the daemon resumes. The model is kept, so rewinding learns records again.

    \b
    Example:
      mbc-stream state offsets --to 2026-03-02T08:00Z --config serve.toml
    """
    from ..daemon.state.offset_reset import parse_target, reset_offsets

    target = parse_target(to)
    with _open_state_from_flags(flags, writable=not dry_run) as state:
        moves, dropped_count = reset_offsets(state, target, partition, source, dry_run)
    verb = "would move" if dry_run else "moved"
    for move in moves:
        if move.old_offset == move.new_offset:
            change = f"stays at {move.new_offset}"
        else:
            effect = _describe_move_effect(move.old_offset, move.new_offset)
            change = f"{verb} from {_format_offset(move.old_offset)} to {move.new_offset}{effect}"
        print(replace_control_characters(f"{move.source}/{move.partition}: {change}"))
    if dropped_count:
        verb = "would drop" if dry_run else "dropped"
        print(
            f"Going back {verb} {format_count(dropped_count, 'waiting record')}. Those that are read again wait again."
        )


@contextlib.contextmanager
def _open_state_from_flags(flags: dict[str, Any], writable: bool) -> Iterator["DaemonState"]:
    from ..daemon.config import read_settings
    from ..daemon.state.locator import open_state

    config = flags.pop("config")
    with open_state(read_settings(flags, os.environ, config), writable=writable) as state:
        yield state


def _print_swap(partition: int, old_model: "MBC | None", new_model: "MBC") -> None:
    old_size = "none" if old_model is None else f"one with {old_model.rows:,}"
    new_size = format_count(new_model.rows, "row")
    print(f"Partition {partition} now has the model with {new_size}, in place of {old_size}.")
    old_classes = {} if old_model is None else old_model.classes
    if lost_classes := [name for name in old_classes if name not in new_model.classes]:
        print_warning(f"The new model does not predict {format_list(lost_classes)} until it has had labels for that.")


def _print_partition(summary: dict[str, Any]) -> None:
    if not summary["checkpoint"]:
        print(f"Partition {summary['partition']}: no checkpoint")
    else:
        waiting = format_count(summary["waiting_rows"], "row")
        waiting += f" and {format_count(summary['waiting_labels'], 'label')}"
        print(f"Partition {summary['partition']}: checkpoint {summary['checkpoint']:,}, with {waiting} waiting")
    for position in summary["offsets"]:
        print(f"  {_describe_offset(position)}")
    for model in summary["models"]:
        name = "model" if model["key"] is None else f"model {model['key']!r}"
        sizes = f"{format_count(model['rows'], 'row')}, {format_count(model['drifts'], 'drift')}"
        print(f"  {name}: {sizes}, classes {format_list(model['classes']) or 'none'}")
    if summary["model_count"] > len(summary["models"]):
        print(f"  and {summary['model_count'] - len(summary['models']):,} more models, which --key shows")


def _describe_offset(position: dict[str, Any]) -> str:
    status = "no offset yet" if position["offset"] is None else f"resumes at {position['offset']}"
    text = f"{position['source']}/{position['partition']}: {status}"
    if "end" in position:
        text += f"; the group is at {_format_offset(position['group_offset'])}, and the end at {position['end']}"
    return replace_control_characters(text)


def _describe_move_effect(old: int | None, new: int) -> str:
    if old is None:
        return ""
    return ", which processes the records in between again" if new < old else ", which skips the records in between"


def _format_offset(offset: int | None) -> str:
    """Format `offset` without thousands separators, so that it can be pasted into --to."""
    return "none" if offset is None else str(offset)
