"""Scores and scaling reports."""
