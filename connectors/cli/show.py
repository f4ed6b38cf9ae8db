"""The `show` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import mbc_stream
from mbc_stream.atomic import write_atomically

from .shared_options import JsonFlag, ModelFileArgument, check_output_paths
from .summaries import describe_columns, describe_events, describe_model_size, list_markov_blanket, model_to_json
from .terminal import format_list, replace_control_characters

if TYPE_CHECKING:
    from mbc_stream import MBC, Network

_MAX_LISTED_EVENTS = 10
_MAX_PNG_HEIGHT = 16_000  # pixels
_MAX_NODE_HEIGHT = 26  # pixels of the drawing for each node, at most


def show(
    model_file: ModelFileArgument,
    output: Annotated[str | None, Option(help="Write the network as .svg, .png, .dot, .bif or .xmlbif.")] = None,
    around: Annotated[str | None, Option(help="Draw only this variable's Markov blanket.", metavar="NAME")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Describe a saved model, or draw its network.

    \b
    Examples:
      mbc-stream show model.mbc
      mbc-stream show model.mbc --around queue --output queue.png
    """
    check_output_paths(inputs=[model_file], outputs=[output])
    if around and Path(output or "").suffix.lower() not in (".svg", ".png"):
        raise ValueError("--around requires an --output that ends with .svg or .png.")
    model = mbc_stream.MBC.load(model_file)
    if output:
        network = model.network
        _write_network(network, output, _find_variable(network, around) if around else None)
    if as_json:
        print(json.dumps(model_to_json(model)))
    elif not output:
        _print_model(model)


def _print_model(model: "MBC") -> None:
    network = model.network
    print(describe_model_size(model))
    print(describe_columns(model.columns))
    print("Markov blankets in the network (the model may rely on other columns too):")
    for name in network.classes:
        print(f"  {replace_control_characters(name)}: {format_list(list_markov_blanket(network, name)) or 'none'}")
    if model.drifts:
        print(describe_events(model.drifts, model.drift_count, _MAX_LISTED_EVENTS))


def _find_variable(network: "Network", text: str) -> Any:
    """Return the variable whose name prints as `text`. Names need not be strings."""
    variables = {str(name): name for name in network.states}
    if text not in variables:
        raise ValueError(f"The network has no variable {text!r}. Its classes are {format_list(network.classes[:20])}.")
    return variables[text]


def _write_network(network: "Network", path: str, around: Any) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in (".bif", ".xmlbif", ".bifxml", ".xml"):
        mbc_stream.write_bif(network, path)
        return
    if suffix == ".dot":
        data = network.to_dot().encode()
    elif suffix == ".svg":
        data = network.to_svg(around).encode()
    elif suffix == ".png":
        data = _render_png(network, around)
    else:
        raise ValueError(f"Cannot write {path}. Choose .svg, .png, .dot, .bif or .xmlbif.")
    with write_atomically(path) as file:
        file.write(data)


def _render_png(network: "Network", around: Any) -> bytes:
    """Render at twice the drawing's size, for high-density screens, but at most `_MAX_PNG_HEIGHT` tall."""
    from ..png import svg_to_png

    max_svg_height = _MAX_NODE_HEIGHT * len(network.states) + 1
    return svg_to_png(network.to_svg(around), zoom=min(2, _MAX_PNG_HEIGHT / max_svg_height))
