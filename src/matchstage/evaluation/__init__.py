"""Test cases, metrics and their intervals."""
