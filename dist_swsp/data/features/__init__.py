"""Turns a table that describes entities, items or users into a sparse matrix of tokens. None of it needs torch.

1. `sheet` reads the table, and finds its column of names.
2. `guessing` decides what kind of values each other column has.
3. `kinds` cuts each kind of column into tokens.
4. `encoding` weighs the tokens, and remembers all of this for the tables that come later.
5. `stored` keeps the result in a prepared dataset, which `preparing` writes.
"""
