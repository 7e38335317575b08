"""From histories to queries, with no torch."""
