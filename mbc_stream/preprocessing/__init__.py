"""Converts raw rows to discrete variables: parsing, column types, generated features, bins and the sliding window."""
