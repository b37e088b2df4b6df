# One ComplEx space of 200 real dimensions. docs/benchmarks.md compares it with PyTorch-BigGraph.
adapt: false
model:
  spaces: E200
  score: complex
train:
  evidence: false
  loss: softmax
  negatives: 256
  focus: 4
  batch_size: 4096
  epochs: 10
  lr: 0.05
  relation_lr: 0.03
