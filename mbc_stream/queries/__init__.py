"""The queries behind the public methods of `MBC`. Each is computed from a prediction, a batch or the model state."""
