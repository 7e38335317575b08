"""From queries to the top items."""
