"""Pixels of more than 8 bits, and files that cannot be read."""
