"""Builds the initial model from the settings, and applies the cost matrices of the setting `costs` to models."""

from __future__ import annotations

from typing import Any

from mbc_stream import MBC, learners

from ..cost_file import CostFile
from .config import MODEL_SETTINGS, Settings


def make_initial_model(settings: Settings) -> MBC:
    """Return the model that each new model is a copy of."""
    model = MBC.load(settings.model) if settings.model else _create_model(settings)
    if settings.model and model.lag and settings.serving_mode.has_global_model:
        raise ValueError(f"model={settings.model!r} has lag={model.lag}, which requires mode 'partition' or 'key'.")
    ModelCosts(settings, model).apply_to_model(model)
    return model


def list_differing_options(model: MBC, other_model: MBC) -> list[str]:
    """Return those of `MODEL_SETTINGS` in which the two models differ."""
    return [name for name in MODEL_SETTINGS if _get_option(model, name) != _get_option(other_model, name)]


class ModelCosts:
    """The cost matrices by class. A model rejects a matrix until it has seen a value that the matrix names."""

    def __init__(self, settings: Settings, initial_model: MBC) -> None:
        self._cost_file = CostFile(settings.costs) if settings.costs else None
        class_names = [*initial_model.classes, *settings.classes]
        self._matrices = self._cost_file.build_loss(class_names) if self._cost_file else {}
        self._named_values = {name: set(matrix).union(*matrix.values()) for name, matrix in self._matrices.items()}

    def apply_to_model(self, model: MBC) -> None:
        """Set the matrices that `model` accepts. Call this whenever it may have new classes or values."""
        if not self._matrices or model.loss == self._matrices:
            return
        classes = model.classes
        applicable_matrices = {
            name: matrix
            for name, matrix in self._matrices.items()
            if not self._named_values[name].isdisjoint(classes.get(name, ()))
        }
        if applicable_matrices and model.loss != applicable_matrices:
            model.loss = applicable_matrices

    def describe_unused_costs(self, model: MBC) -> list[str]:
        """Return a sentence for each class whose matrix names values that `model` has not seen."""
        return self._cost_file.describe_unused_costs(model.classes) if self._cost_file else []


def _create_model(settings: Settings) -> MBC:
    options = settings.model_settings
    options["learner"] = learners.named(options["learner"]) if options["learner"] else None
    options["nominal"] = list(options["nominal"]) or None
    options["roles"] = dict(options["roles"]) or None
    return MBC(**options)


def _get_option(model: MBC, name: str) -> Any:
    """Return the option `name` in a form that compares by value. A learner's repr lists its parameters."""
    value = getattr(model, name)
    return repr(value or learners.Hiton()) if name == "learner" else value
