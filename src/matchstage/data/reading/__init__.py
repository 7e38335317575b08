"""Reads logs, catalogues and id lists from files and tables. Start at logs.py."""
