# One ComplEx space of 200 real dimensions.
model:
  spaces: E200
  score: complex
train:
  loss: softmax
  negatives: 256
  batch_size: 2000
