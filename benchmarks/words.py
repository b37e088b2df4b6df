"""Word vectors beside gensim's skip-gram: python benchmarks/words.py DATA --gensim ENV/bin/python [KEY=VALUE ...]

DATA holds the folders wikitext-2 and word-similarity. gensim runs in an environment of its own.
"""

import argparse
import tempfile
from pathlib import Path

import corpora
import numpy as np
from common import hardware, measured, print_table, train
from scipy.stats import spearmanr
from sklearn.preprocessing import normalize

import dist_swsp

GENSIM = """
import sys, time, numpy
from gensim.models import Word2Vec
text, started = [row.split() for row in open(sys.argv[1])], time.perf_counter()
model = Word2Vec(text, sg=1, epochs=10, workers=2)
print(time.perf_counter() - started)
numpy.savez(sys.argv[2], words=model.wv.index_to_key, vectors=model.wv.vectors)
"""


def correlations(data, words, vectors):
    """Return Spearman's correlation with people's ratings, on the pairs whose words both have vectors."""
    table, found = dict(zip(words, normalize(vectors), strict=True)), {}
    for name in "wordsim353", "simlex999":
        rated = [line.lower().split("\t") for line in corpora.lines(data / "word-similarity", f"{name}.tsv")[2:]]
        pairs = [(table[a] @ table[b], float(score)) for a, b, score in rated if a in table and b in table]
        found[f"{name}, {len(pairs)} pairs"] = f"{spearmanr(pairs).statistic:.3f}"
    return found


def main(data, gensim, overrides, scratch):
    text = [" ".join(p) for s in ("valid", "test") for a in corpora.articles(data / "wikitext-2", s) for p in a]
    file = corpora.write(scratch / "fit/train.txt", text)
    theirs, saved = measured(gensim, "-c", GENSIM, file, scratch / "gensim.npz"), np.load(scratch / "gensim.npz")
    metrics, ours = train(1, scratch / "run", "--config", "starspace/words", "--data", file.parent, *overrides)
    words = saved["words"].tolist()
    systems = {
        "gensim, skip-gram": (float(theirs.output.split()[-1]), theirs, saved["vectors"]),
        "`starspace/words`": (metrics["train"]["seconds"], ours, dist_swsp.load(scratch / "run").embed(words)),
    }
    print_table(
        [
            {"System": name, "Training, s": f"{seconds:.1f}", "Whole command, s": f"{done.seconds:.1f}"}
            | correlations(data, words, vectors)
            for name, (seconds, done, vectors) in systems.items()
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("overrides", nargs="*", help="as for `swsp train`")
    parser.add_argument("--gensim", type=Path, required=True, help="the Python of an environment that has gensim")
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_intermixed_args()), scratch=Path(folder))
