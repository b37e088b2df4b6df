"""The training job, its loop and what it records."""
