# Link prediction as in the slides: an entity and a relation are a bag, in 50 dimensions with 50 negatives.
model: {spaces: 'E50:additive'}
train: {loss: margin, margin: 0.05, negatives: 50, lr: 0.15, relation_lr: 0.003, max_norm: 1, epochs: 69}
