"""Whom to tell about an item: the stored users, ranked by how likely each is to take it."""
