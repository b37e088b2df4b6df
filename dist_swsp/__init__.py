"""Distributed training of Switch Spaces embeddings."""
