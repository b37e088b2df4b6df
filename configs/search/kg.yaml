# What `swsp tune` searches for a graph.
model:
  spaces: ["P200", "E200", "E200:complex", "P100,E100:complex", "P100*2,D100*2,E100"]
train:
  loss: [adversarial, softmax]
  lr: {low: 0.02, high: 0.5, log: true}
  relation_lr: {low: 0.003, high: 0.05, log: true}
  regularization: {low: 0.001, high: 0.1, log: true}
  popularity: {low: 0.0, high: 1.0}
