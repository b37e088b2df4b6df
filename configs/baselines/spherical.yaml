# The paper's spherical model.
adapt: false
model: {spaces: D500}
train: {evidence: false, lr: 0.04}
