# CML on the projected sphere.
adapt: false
task: rec
model: {spaces: D100, score: distance, curvature: fixed, initial_curvature: 1, user: id, biases: false}
train: {evidence: false, loss: hinge, regularization: 0.01, negatives: 50, popularity: 0, optimizer: adam, lr: 0.01, batch_size: 1024, epochs: 100}
