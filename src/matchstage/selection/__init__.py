"""Chooses among models and settings: compare and tune."""
