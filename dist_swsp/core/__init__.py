"""What every other package builds on: errors, batches, geometry, and writing files safely."""
