"""Typed settings, read from a basin file and `key=value` arguments."""
