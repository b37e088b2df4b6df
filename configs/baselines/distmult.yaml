# DistMult (Yang et al. 2015).
adapt: false
model: {spaces: E500, score: distmult}
train: {evidence: false, loss: softmax, negatives: 256, lr: 0.05, relation_lr: 0.03}
