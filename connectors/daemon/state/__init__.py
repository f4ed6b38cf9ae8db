"""The checkpoints: their format and storage, and the operations of the command `state`."""
