"""Logs as dense integers: reading, vocabularies, histories and splits."""
