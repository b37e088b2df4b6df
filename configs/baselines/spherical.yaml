# The paper's spherical model.
model: {spaces: D500}
train: {lr: 0.04}
