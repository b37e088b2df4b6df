# The paper's best switch space on MovieLens 1M. It gives no batch, negatives or epochs, so those are ours.
adapt: false
task: rec
model:
  spaces: D20*3,P20*2
  k: 4
  score: distance
  user: id
  trunk: false
  biases: false
  combine: logsumexp
  gate_input: pair
  curvature: fixed
  initial_curvature: 1
train:
  evidence: false
  loss: hinge
  margin: 0.5
  regularization: 0.001  # of its three rates, the best on validation of 100K
  negatives: 50
  popularity: 0
  batch_size: 1024
  epochs: 100
  balance: 0.001
  optimizer: adam
  lr: 0.01
