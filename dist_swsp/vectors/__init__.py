"""A stored run's vectors by name: their neighbours, and files for other programs."""
