# MovieLens 1M. docs/benchmarks.md has its results.
adapt: false
task: rec
model:
  spaces: E256
  user: id
train:
  epochs: 18
  batch_size: 8192
  lr: 0.1
  regularization: 0.055
