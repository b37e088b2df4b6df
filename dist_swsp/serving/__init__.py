"""Opens a trained run, and gives its answers, neighbours, vectors and report."""
