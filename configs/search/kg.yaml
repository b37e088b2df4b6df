# What `swsp tune` searches for a graph. The loss follows the space, as in the defaults.
model:
  spaces: ["P200", "P400", "E400:complex"]
train:
  lr: {factor: 3}
  relation_lr: {low: 0.003, high: 0.05, log: true}
  regularization: {low: 0.003, high: 0.1, log: true}
  dropout: {low: 0.0, high: 0.4}
