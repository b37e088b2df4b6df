"""The operations that take a step's time. Each has a definition on tensors of fixed shapes, and a kernel for CPUs."""
