"""Downloading the raw files of a US basin."""
