"""A small read-only model, which answers without torch."""
