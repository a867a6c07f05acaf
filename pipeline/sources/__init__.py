"""Readers for the user's raw files."""
