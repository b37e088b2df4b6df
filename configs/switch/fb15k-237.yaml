# Four spaces with a learned gate. At 200 active dimensions they are about as accurate as one space.
adapt: false
model: {spaces: 'E200*4', score: complex, k: 1, gate_input: relation}
train:
  evidence: false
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
