# A line is a query, a tab, and the document that answers it.
task: text
data: {documents: true, favour_rare: true}
model: {spaces: 'E300:cosine', init_scale: 0.05}
train: {epochs: 30, lr: 0.02, scale: 10, negatives: 256, dropout: 0.3, target_dropout: 0.3}
