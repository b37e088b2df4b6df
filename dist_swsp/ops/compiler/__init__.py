"""Compiles formulas that are written for tensors into CPU kernels. docs/kernels.md explains how."""
