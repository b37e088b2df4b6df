# MovieLens 1M. docs/benchmarks.md has its results.
task: rec
model:
  user: id
train:
  epochs: 40
  batch_size: 8192
  lr: 0.02
  regularization: 0.08
