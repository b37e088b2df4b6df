# SwisE on WN18RR, with the authors' settings.
adapt: false
model:
  spaces: D100*4,E100
  k: 2
  trunk: false
  combine: logsumexp
  gate_input: spaces
  gate_layer: conv2d
  initial_curvature: 1
train:
  evidence: false
  loss: logistic
  negatives: 50
  batch_size: 500
  epochs: 100
  balance: 0.001
  optimizer: adam
  lr: 0.01
  relation_lr: 0.01
  gate_lr: 0.01
  decay: false
