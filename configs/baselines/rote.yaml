# RotE, as the paper's equation 12 in a flat space.
adapt: false
model: {spaces: E500}
train: {evidence: false, lr: 0.05}
