# RotatE (Sun et al. 2019).
model: {spaces: E500, score: rotate, init_scale: 0.01}
train: {lr: 0.01, temperature: 1}
