"""Reading and writing networks as BIF or XMLBIF files."""

from __future__ import annotations

import gzip
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...atomic import write_atomically
from ...preprocessing.values import Name
from ..bayesian_network import Network
from . import text_format, xml_format
from .document import BIFDocument
from .legend import Legend, build_document

MAX_FILE_BYTES = 2**27  # after decompression
MAX_CLASSES = 10_000


def read_bif(
    path: str | os.PathLike[str],
    classes: Sequence[Name] | None = None,
    strict: bool = True,
    *,
    infer_types: bool | None = None,
) -> Network:
    """Read a network from a BIF or XMLBIF file.

    Parameters
    ----------
    path
        A .bif file, or an .xml, .xmlbif or .bifxml file, plain or .gz.
    classes
        The class variables. The default is those that `write_bif` recorded.
    strict
        Whether to require an MBC. False allows any Bayesian network.
    infer_types
        How to read names and states that look like numbers or bools, if the file lacks the legend of types that
        `write_bif` adds. True converts them, and False keeps them as strings. None keeps them as strings, and warns.

    Returns
    -------
    The network.
    """
    try:
        data = _read_bytes(path)
        if _is_xml(path):
            document = xml_format.parse_document(data)
        else:
            document = text_format.parse_document(data.decode("utf-8-sig"))
        stored_legend = None if document.legend_json is None else Legend.from_json(document.legend_json)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a valid network file. {error}") from None
    if not document.states:
        raise ValueError(f"{path} declares no discrete variable.")
    if not classes and not document.classes:
        choices = str(list(document.states))[:200]
        raise ValueError(f"{path} does not declare its classes. Pass classes, with names from {choices}.")

    legend = stored_legend or (Legend.infer_from_document(document) if infer_types else Legend())
    network = _build_network(document, legend, classes, strict)
    if stored_legend is None and infer_types is None:
        _warn_of_untyped_labels(path, document)
    return network


def write_bif(network: Network, path: str | os.PathLike[str]) -> None:
    """Write a network to a BIF or XMLBIF file.

    A name or state that other programs could not parse is replaced by a label that they can. The file has a legend of
    the labels, so `read_bif` returns the same names and states, with the same types.

    Parameters
    ----------
    network
        The network to write.
    path
        The file. Its extension selects the format, as for `read_bif`.
    """
    if _is_xml(path):
        document = build_document(network, xml_format.sanitize_name, xml_format.sanitize_state)
        data = xml_format.render_document(document)
    else:
        document = build_document(network, text_format.sanitize_name, text_format.sanitize_state)
        data = text_format.render_document(document).encode()
    with write_atomically(path) as file:
        file.write(gzip.compress(data, mtime=0) if _is_gzipped(path) else data)


def _is_gzipped(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _is_xml(path: str | os.PathLike[str]) -> bool:
    return "xml" in Path(path).name.lower().removesuffix(".gz").rpartition(".")[2]


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    with (gzip.open if _is_gzipped(path) else open)(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"It has more than {MAX_FILE_BYTES:,} bytes, which is the limit.")
    return data


def _build_network(document: BIFDocument, legend: Legend, classes: Sequence[Name] | None, strict: bool) -> Network:
    legend.remove_padding(document)
    names = {label: legend.names.get(label, label) for label in document.states}
    if len(set(names.values())) < len(names):
        raise ValueError("The file's legend gives two variables the same name.")
    if classes:
        class_names = _resolve_requested_classes(classes, names)
    else:
        class_names = _resolve_declared_classes(legend.sort_classes(document.classes), names)
    if len(class_names) > MAX_CLASSES:
        raise ValueError(f"The network has {len(class_names):,} classes. The limit is {MAX_CLASSES:,}.")

    states = {names[label]: legend.decode_states(label, labels) for label, labels in document.states.items()}
    parents = {names[label]: [names[parent] for parent in labels] for label, labels in document.parents.items()}
    tables = {names[label]: table for label, table in document.tables.items()}
    return Network(class_names, states, parents, tables, strict=strict)


def _resolve_requested_classes(classes: Sequence[Name], names: Mapping[str, Name]) -> list[Name]:
    """Resolve each of `classes` from its name, its label in the file or, as on a command line, `str` of its name."""
    name_by_alias: dict[Name, Name] = {str(name): name for name in names.values()}
    name_by_alias.update(names.items())
    name_by_alias.update((name, name) for name in names.values())
    return [name_by_alias.get(name, name) for name in classes]


def _resolve_declared_classes(labels: Sequence[str], names: Mapping[str, Name]) -> list[Name]:
    for label in labels:
        if label not in names:
            raise ValueError(f"The file lists {label!r} as a class, but declares no such variable.")
    return [names[label] for label in dict.fromkeys(labels)]


def _warn_of_untyped_labels(path: str | os.PathLike[str], document: BIFDocument) -> None:
    inferred = Legend.infer_from_document(document)
    if inferred.states:
        label = next(iter(inferred.states))
        example = f"the states {document.states[label][:5]} of {label!r}"
    elif inferred.names:
        example = f"the name {next(iter(inferred.names))!r}"
    else:
        return
    warnings.warn(
        f"{path} does not give types, so {example} and the like are read as strings, and a model ignores evidence "
        "that has numbers or bools in their place. Pass infer_types=True to read them as numbers and bools, or "
        "infer_types=False if your rows hold the strings.",
        stacklevel=3,
    )
