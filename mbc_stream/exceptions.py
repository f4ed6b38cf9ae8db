"""The exceptions that a model raises. Importing this module does not load numba."""


class InvalidRowError(ValueError):
    """A row, or an argument that belongs to it, was rejected. The row has not changed the model."""


class InvalidRowTypeError(InvalidRowError, TypeError):
    """A row, a table or a value has an unsupported type."""


class RowNotInWindowError(InvalidRowError, IndexError):
    """`relabel` was given the index of a row that has left the window, or that was never learned."""


class CorruptModelError(RuntimeError):
    """The state of the model is inconsistent, as after an exception in mid-update, so the call was rejected."""
