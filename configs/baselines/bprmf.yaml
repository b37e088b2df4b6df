# Matrix factorisation with the BPR loss (Rendle et al. 2009).
adapt: false
task: rec
model: {spaces: E100, score: dot, user: id, biases: false}
train: {evidence: false, loss: bpr, regularization: 0.003, negatives: 50, popularity: 0, optimizer: adam, lr: 0.01, batch_size: 1024, epochs: 100}
