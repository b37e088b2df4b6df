"""What a stored run gives besides metrics: answers, neighbours, vectors and the report."""
