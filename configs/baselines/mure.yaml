# MuRE (Balazevic et al. 2019).
adapt: false
model: {spaces: E500, score: mur}
train: {evidence: false, lr: 0.05}
