# A line is a user's items, as labels. One is predicted from the others.
task: text
data: {pairing: leave_one_out}
model: {shared_tables: false, bag_power: 0.75}
train: {epochs: 300, lr: 0.15, regularization: 0.01}
