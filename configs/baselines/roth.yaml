# RotH (Chami et al. 2020), as the paper's equation 12 in the Poincaré ball.
adapt: false
model: {spaces: P500}
train: {evidence: false, lr: 0.04}
