"""Trains LightFM for new_items.py, in an environment that has it. It writes the scores of the new items.

python lightfm_job.py FOLDER DIMENSIONS EPOCHS...
"""

import sys
from pathlib import Path

import numpy as np
from lightfm import LightFM
from scipy import sparse

folder, dimensions, *stops = Path(sys.argv[1]), *map(int, sys.argv[2:])
seen, features, new = (sparse.load_npz(folder / f"{name}.npz").tocsr() for name in ("seen", "features", "new"))
model, done = LightFM(dimensions, loss="warp", random_state=0), 0
for stop in stops:
    model.fit_partial(seen, item_features=features, epochs=stop - done)
    (_, users), (biases, items), done = model.get_user_representations(), model.get_item_representations(new), stop
    np.save(folder / f"{stop}.npy", users @ items.T + biases)
