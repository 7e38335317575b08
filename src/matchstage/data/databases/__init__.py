"""Reads from and writes to PostgreSQL and SQLite, through ADBC."""
