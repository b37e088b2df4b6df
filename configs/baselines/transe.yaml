# TransE (Bordes et al. 2013), in the L1 norm.
adapt: false
model: {spaces: E500, score: transe, init_scale: 0.01}
train: {evidence: false, loss: softmax, lr: 0.01, relation_lr: 0.001}
