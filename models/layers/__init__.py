"""Layers that several models share. A layer holds weights, and is handed its graph when it is called."""
