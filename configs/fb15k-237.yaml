# Five mixed spaces on FB15k-237. docs/benchmarks.md has its results.
model:
  spaces: P100*2,D100*2,E100
  k: 2
train:
  epochs: 30
  batch_size: 4096
