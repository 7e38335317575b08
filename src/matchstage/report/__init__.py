"""Writes a comparison of models as one HTML page."""
