# A product space: all five are active, and their scores are summed.
adapt: false
model: {spaces: 'P100*2,D100*2,E100', k: 5}
train: {evidence: false, lr: 0.04}
