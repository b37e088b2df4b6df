# Five mixed spaces on WN18RR. docs/benchmarks.md has its results.
model:
  spaces: P100*2,D100*2,E100
  k: 2
train:
  epochs: 80
  batch_size: 4096
