"""Keeps a model consistent when an interrupt or another exception arrives during an update.

A row kernel cannot be interrupted, and stores its status in the `ModelState`. If an exception then prevents the
maintenance that the status requests, `recover_model_state` runs it before the next use. So the fast path needs no
signal handling.

All Python code that changes the model goes through `run_update`. It defers signals, and marks the model as corrupt if
the update does not finish.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..exceptions import CorruptModelError
from ..interrupts import call_uninterrupted
from .model_state import ModelState
from .status import ALARM, DONE, IN_PROGRESS


def run_update(model_state: ModelState, update: Callable[..., object], *args: Any) -> None:
    """Call `update(*args)`, whose arguments must be validated already. Calls may be nested."""
    call_uninterrupted(_track_update, model_state, update, *args)


def recover_model_state(model_state: ModelState) -> None:
    """Finish what an exception has prevented after a complete row, or raise `CorruptModelError`."""
    has_partial_row = IN_PROGRESS in (model_state.status, model_state.watcher and model_state.watcher.status)
    if model_state.update_depth or has_partial_row:
        raise CorruptModelError(
            f"The model cannot be used or saved, because {model_state.failure} stopped an update halfway. "
            "Load the last saved model, or call fit()."
        )
    model_state.label_history.commit_labels(model_state.reorder_buffer.labelled_row_count)
    run_update(model_state, maintain_model, model_state)
    run_update(model_state, maintain_watcher, model_state)
    model_state.needs_recovery = False


def maintain_model(model_state: ModelState) -> None:
    """Run the maintenance that the last learned row has requested, if it is still pending."""
    status = model_state.status
    if status != DONE:
        model_state.status = DONE
        model_state.run_maintenance(status == ALARM)


def maintain_watcher(model_state: ModelState) -> None:
    """Run the maintenance that the last watched row has requested, if it is still pending."""
    watcher = model_state.watcher
    if watcher and watcher.status != DONE:
        watcher.status = DONE
        watcher.run_maintenance()
        model_state.schedule_maintenance()


def _track_update(model_state: ModelState, update: Callable[..., object], *args: Any) -> None:
    relearner = model_state.adaptation.relearner
    relearner.has_rolled_back = False
    needed_recovery = model_state.needs_recovery
    model_state.needs_recovery = True
    model_state.update_depth += 1
    try:
        update(*args)
    except BaseException as error:
        model_state.needs_recovery = True  # A nested step may have cleared it.
        model_state.failure = f"{error!r:.200}"
        if relearner.has_rolled_back:  # The learner has raised, and the model keeps its previous arcs.
            model_state.schedule_maintenance()
            model_state.update_depth -= 1
        raise
    model_state.update_depth -= 1
    model_state.needs_recovery = needed_recovery
