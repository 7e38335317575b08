"""Choosing among models and settings: compare and tune."""
