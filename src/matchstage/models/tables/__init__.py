"""Models whose result is a table from trigger items to items. They need no torch."""
