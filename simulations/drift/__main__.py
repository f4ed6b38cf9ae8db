"""Run the drift experiments with fixed seeds, print their tables, and save the tables and plots."""

import argparse
from pathlib import Path

import mbc_stream
from mbc_stream import read_bif

from ..markdown_table import format_markdown_table
from . import experiments
from .trial import ExperimentScale

parts = {
    "borchani": experiments.run_borchani_experiment,
    "variations": experiments.run_variations_experiment,
    "detectors": experiments.run_detectors_experiment,
}
parser = argparse.ArgumentParser("python -m simulations.drift", description=__doc__)
parser.add_argument("parts", nargs="*", help=", ".join(parts))
parser.add_argument("--quick", action="store_true", help="one seed and short streams, as a smoke test")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--out", type=Path, default=Path("results"))
parser.add_argument("--network", help="a BIF file, to sample the streams from instead of random networks")
parser.add_argument("--classes", default="", help="its class variables, separated by commas")
options = parser.parse_args()
for name in set(options.parts) - set(parts):
    parser.error(f"unknown part {name!r}. Choose from {', '.join(parts)}.")
class_names = [name for name in options.classes.split(",") if name]
try:
    network = options.network and read_bif(options.network, class_names, strict=False, infer_types=False)
except (OSError, ValueError) as error:
    parser.error(str(error))
scale = ExperimentScale(1, 2, 250, network) if options.quick else ExperimentScale(options.seeds, 5, 5000, network)
options.out.mkdir(parents=True, exist_ok=True)
mbc_stream.compile_kernels()
for name in options.parts or parts:
    table_rows, figure = parts[name](scale)
    text = "\n".join(format_markdown_table(table_rows))
    print(text, flush=True)
    (options.out / f"{name}.md").write_text(text, encoding="utf-8")
    figure.savefig(options.out / f"{name}.png", dpi=110)
