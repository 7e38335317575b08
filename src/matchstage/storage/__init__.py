"""Reads and writes files so that crashes, damage and other processes cannot spoil them."""
