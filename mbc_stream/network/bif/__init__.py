"""Networks in the Bayesian Interchange Format, as text (BIF) and as XML (XMLBIF)."""

from .file_io import read_bif, write_bif

__all__ = ["read_bif", "write_bif"]
