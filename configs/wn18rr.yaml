# WN18RR. docs/benchmarks.md has its results.
adapt: false
model:
  spaces: P400
  initial_curvature: 0.5
train:
  temperature: 1
  negatives: 512
  popularity: 0.75
  dropout: 0.25
  self_negative: 0.01
  optimizer: adam
  lr: 0.004
  batch_size: 2048
  epochs: 60
