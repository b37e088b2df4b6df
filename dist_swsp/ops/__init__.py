"""The operations that take most of a step's time. Each has a definition in torch and a CPU kernel.

docs/kernels.md explains how they are written.
"""
