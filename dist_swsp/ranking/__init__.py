"""Ranks all candidates in bounded memory, for evaluation and prediction."""
