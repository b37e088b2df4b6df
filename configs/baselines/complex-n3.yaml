# ComplEx with the N3 penalty (Lacroix et al. 2018).
adapt: false
model: {spaces: E500, score: complex}
train: {evidence: false, loss: softmax, negatives: 256, lr: 0.1, relation_lr: 0.03, regularization: 0.05, norm: 3}
