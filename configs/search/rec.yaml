# What `swsp tune` searches for interactions.
model:
  spaces: ["E128", "E256", "E200:dot", "P100*2,D100*2,E100"]
  user: [id, bag]
train:
  lr: {factor: 3}
  regularization: {low: 0.01, high: 0.3, log: true}
  popularity: {low: 0.0, high: 1.0}
