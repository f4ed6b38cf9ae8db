"""Reads records from JSON Lines files or standard input."""
