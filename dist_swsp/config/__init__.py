"""The settings, and how they are read from recipes and arguments."""
