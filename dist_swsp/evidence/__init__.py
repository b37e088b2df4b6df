"""Experts that are counted from the training data, and the gate that weighs them beside the embeddings."""
