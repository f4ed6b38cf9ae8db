"""The `mbc-stream` command, with a module for each subcommand.

Each imports the model and the file readers only when it runs, so that `--help` is quick.
"""

import typer

from .compile import compile
from .demo import demo
from .evaluate import evaluate
from .fit import fit
from .predict import predict
from .run import run
from .serve import serve
from .show import show
from .simulate import simulate
from .state import state_app
from .terminal import map_errors_to_exit_codes

app = typer.Typer(
    help="Predict several classes at once from a stream whose behaviour changes.",
    epilog="Exit codes: 0 done, 1 bad input or a failure, 2 bad usage, 130 interrupted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, run, fit, predict, evaluate, show, simulate, serve, compile):
    app.command()(map_errors_to_exit_codes(command))
app.add_typer(state_app, name="state")
