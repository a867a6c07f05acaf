"""The Thalweg pipeline: one thin module per command, and one folder per stage."""
