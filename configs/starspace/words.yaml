# Word embeddings from plain text: a word is predicted from its neighbours.
task: text
data: {pairing: words, min_count: 5}
model: {shared_tables: false, bag_power: 1}
train: {epochs: 10, lr: 0.3, negatives: 256, dropout: 0}
