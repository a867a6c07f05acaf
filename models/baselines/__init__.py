"""The models to beat. All that learn read the same past series and the same forecast rain."""
