"""Finds files, and reads their tables and lines."""
