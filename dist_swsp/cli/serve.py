"""Defines the command that answers questions over HTTP."""
