# MuRP (Balazevic et al. 2019).
adapt: false
model: {spaces: P500, score: mur, curvature: fixed, initial_curvature: 1}
train: {evidence: false, lr: 0.02}
