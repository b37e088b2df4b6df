# SwisE on FB15k-237, with the authors' settings.
adapt: false
model:
  spaces: P100*3,D100*2
  k: 4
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
  lr: 0.005
  relation_lr: 0.005
  gate_lr: 0.005
  decay: false
