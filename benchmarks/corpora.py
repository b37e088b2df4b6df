"""Makes StarSpace's input files from public datasets."""

import gzip
import random
import re
from collections import defaultdict
from pathlib import Path


def lines(folder, name):
    """Read the lines of a file that may be gzipped."""
    path = Path(folder, name)
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    return data.decode().removesuffix("\n").split("\n")


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows))
    return path


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


def tokenised(rows):
    """Tokenise as fastText's tutorial does, but keep labels whole: `__label__Sci/Tech` would leak the word `tech`."""
    spaced = (re.sub(r"__label__\S+|[.!?,'/()]", r" \g<0> ", row) for row in rows)
    return [" ".join(row.lower().split()) for row in spaced]


def facts(folder, split):
    """Format each triple in both directions, as StarSpace's example does."""
    triples = [row.split("\t") for row in lines(folder, f"{split}.txt")]
    return [row for h, r, t in triples for row in (f"{h}\t{r}\t__label__{t}", f"{t}\treverse{r}\t__label__{h}")]


def users(folder):
    """Make a line of items for each user of MovieLens 100K."""
    items = defaultdict(list)
    for user, item, *_ in map(str.split, lines(folder, "u.data")):
        items[user].append(f"__label__{item}")
    return shuffled([" ".join(some) for some in items.values()])


def articles(folder, split):
    """Read each article of WikiText as a list of paragraphs, and each paragraph as a list of lower-case sentences."""
    found = []
    for text in re.split(r"\n \n = [^=\n]* = \n \n", "\n" + "\n".join(lines(folder, f"{split}.txt")))[1:]:
        paragraphs = (row.lower().replace("<unk>", "") for row in text.split("\n") if not row.startswith(" = "))
        split_up = ([" ".join(s.split()) for s in row.split(" . ") if len(s.split()) >= 5] for row in paragraphs)
        found.append([sentences for sentences in split_up if sentences])
    return found
