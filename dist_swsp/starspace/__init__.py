"""The commands of the StarSpace program, on the text task."""
