"""Logs as dense integers: reading, the vocabulary, histories and splits."""
