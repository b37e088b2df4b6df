# The paper's spherical model.
adapt: false
model: {spaces: D500}
train: {lr: 0.04}
