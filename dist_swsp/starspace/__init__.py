"""Offers the flags and file formats of the StarSpace program as a front end to the text task."""
