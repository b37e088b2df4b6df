# What `swsp tune` searches for texts.
model:
  bag_power: {low: 0.25, high: 1.0}
train:
  lr: {factor: 4}
  dropout: {low: 0.0, high: 0.5}
  regularization: {low: 0.0001, high: 0.05, log: true}
