# FB15k-237. docs/benchmarks.md has its results.
adapt: false
model:
  spaces: E500:complex
train:
  loss: softmax
  negatives: 1024
  popularity: 0.6
  norm: dura
  regularization: 0.03
  relation_loss: 1
  optimizer: adam
  lr: 0.01
  relation_lr: 0.02
  batch_size: 2048
  epochs: 14
