"""The MBC graph: its structure, count tables and triangulation, the public `Network`, and its file formats."""

from . import counting
from .bayesian_network import Network
from .bif import read_bif, write_bif
from .structure import Structure

__all__ = ["Network", "Structure", "counting", "read_bif", "write_bif"]
