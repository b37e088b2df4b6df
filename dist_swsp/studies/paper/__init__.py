"""Reruns the experiments of the Switch Spaces paper."""
