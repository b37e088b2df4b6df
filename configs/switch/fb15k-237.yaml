# The best switching model found for FB15k-237 at 200 active dimensions. docs/switching.md compares it with one space.
adapt: false
model: {spaces: 'E200*4', score: complex, k: 1, gate_input: relation}
train:
  loss: softmax
  negatives: 512
  popularity: 0.6
  norm: dura
  regularization: 0.03
  optimizer: adam
  lr: 0.01
  space_lr_share: 0.3
  relation_lr: 0.02
  batch_size: 2048
  epochs: 8
