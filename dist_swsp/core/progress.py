"""The progress bar of training and ranking."""

import threading

from tqdm import tqdm


class Bar(tqdm):
    """A tqdm with a lock for threads only. Its usual lock starts a helper process, which outlives a killed rank."""


Bar.set_lock(threading.RLock())
