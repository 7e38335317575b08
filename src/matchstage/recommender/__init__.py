"""Ids in, ids out: the one path from histories to lists, and the model file."""
