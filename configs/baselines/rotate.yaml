# RotatE (Sun et al. 2019).
adapt: false
model: {spaces: E500, score: rotate, init_scale: 0.01}
train: {evidence: false, loss: softmax, lr: 0.02, relation_lr: 0.05}
