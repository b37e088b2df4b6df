"""What a training job stores: the run's folder, its checkpoints, and what it inherits."""
