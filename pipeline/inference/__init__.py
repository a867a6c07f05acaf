"""Hindcasts and their stitching."""
