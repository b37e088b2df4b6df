# Word embeddings from plain text: a word is predicted from its neighbours.
task: text
data: {pairing: words, min_count: 5}
model: {shared_tables: false, bag_power: 1}
train: {epochs: 3, optimizer: rmsprop, lr: 0.03, negatives: 256, focus: 4, dropout: 0}
