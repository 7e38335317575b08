"""Honest figures: cases, metrics and their intervals."""
