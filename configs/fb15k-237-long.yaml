# FB15k-237 with a wider space and more epochs. docs/benchmarks.md has its results.
adapt: false
model:
  spaces: E1000:complex
train:
  loss: softmax
  negatives: 2048
  popularity: 0.6
  norm: dura
  regularization: 0.04
  relation_loss: 1
  optimizer: adam
  lr: 0.008
  relation_lr: 0.02
  batch_size: 2048
  epochs: 26
