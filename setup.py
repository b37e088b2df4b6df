"""Entry point for tools that need one. The package is described in pyproject.toml."""

from setuptools import setup

setup()
