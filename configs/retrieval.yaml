# A recommender whose `swsp export --retrieval` vectors give the ranking of `predict` by inner product.
task: rec
model:
  spaces: E64*4
train:
  evidence: false
