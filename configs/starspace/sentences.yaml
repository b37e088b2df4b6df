# A line is the sentences of one document, between tabs. One is predicted from another.
task: text
data: {documents: true, pairing: any_two, favour_rare: true}
model: {spaces: 'E300:cosine', init_scale: 0.05}
train: {epochs: 100, lr: 0.02, scale: 10, negatives: 256, dropout: 0.3, target_dropout: 0.3}
