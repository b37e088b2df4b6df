# Four spaces with a learned gate. At 200 active dimensions they are about as accurate as one space.
adapt: false
model: {spaces: 'P200*4', k: 1, gate_input: relation, initial_curvature: 0.5}
train:
  evidence: false
  temperature: 1
  negatives: 256
  popularity: 0.75
  dropout: 0.2
  self_negative: 0.01
  optimizer: adam
  lr: 0.005
  batch_size: 2048
  epochs: 30
