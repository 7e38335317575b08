"""Indexes that trade a little recall for speed."""
