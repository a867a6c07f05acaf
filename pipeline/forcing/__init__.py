"""From raw series to values per node and step."""
