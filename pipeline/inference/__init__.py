"""Hindcasts and live forecasts from trained runs."""
