# Classification and tagging, with pairs of words as features too.
task: text
data: {ngrams: 2}
