"""Synthetic streams with concept drift: support tickets, and rows sampled from random MBCs."""

from .drifting_stream import DriftingStream
from .networks import random_network
from .tickets import Tickets

__all__ = ["DriftingStream", "Tickets", "random_network"]
