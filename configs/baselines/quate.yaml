# QuatE (Zhang et al. 2019).
adapt: false
model: {spaces: E500, score: quate}
train: {evidence: false, loss: softmax, negatives: 256, lr: 0.1, relation_lr: 0.03, regularization: 0.05}
