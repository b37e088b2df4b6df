# MovieLens 100K. docs/benchmarks.md has its results.
adapt: false
task: rec
model:
  user: id
train:
  epochs: 16
  batch_size: 2048
  lr: 0.03
  regularization: 0.12
