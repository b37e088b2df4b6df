"""The Switch Spaces model: trunk, gate, spaces, and the losses on its scores."""
