# Labels for dense feature vectors, such as those that a network gives for images.
task: text
train: {epochs: 60, lr: 0.05}
