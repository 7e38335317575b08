"""Encoders turn histories into queries. They need no torch."""
