# A line is a user's documents, or an article's sentences, between tabs. One is predicted from the others.
task: text
data: {documents: true, pairing: leave_one_out, favour_rare: true}
model: {spaces: 'E300:cosine', init_scale: 0.05}
train: {epochs: 100, lr: 0.02, scale: 10, negatives: 256, dropout: 0.3, target_dropout: 0.3}
