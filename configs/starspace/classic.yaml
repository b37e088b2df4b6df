# Classification and tagging as in the slides: one cosine space and the margin loss. The task's defaults do better.
task: text
model: {spaces: 'E100:cosine'}
train: {evidence: false, loss: margin, margin: 0.05, negatives: 256, popularity: 1, lr: 0.01, max_norm: 1, dropout: 0}
