"""Chooses an index, and the least effort at which it reaches a recall."""
