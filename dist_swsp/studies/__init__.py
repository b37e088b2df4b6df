"""Trains many models and compares them, for `swsp tune`, `swsp sweep` and `swsp paper`."""
