"""Drift experiments on streams whose true network is known."""
