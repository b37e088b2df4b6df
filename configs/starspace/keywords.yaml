# A line is a document. A few of its words, drawn anew each time, are the query for the rest.
task: text
data: {pairing: keywords, favour_rare: true}
model: {spaces: 'E300:cosine', init_scale: 0.05}
train: {epochs: 30, lr: 0.04, scale: 10, negatives: 256, dropout: 0, target_dropout: 0.1}
