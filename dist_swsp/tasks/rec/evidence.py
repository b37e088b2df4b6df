"""A recommender's evidence: popularity, items that go together, similar users, and what comes next."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.core.answers import Reason
from dist_swsp.core.scoring import Pairs
from dist_swsp.data.shards import Records
from dist_swsp.evidence.content import Content
from dist_swsp.evidence.experts import Arrays, Columns, Experts, Findings, Names, Share, restored, stored
from dist_swsp.evidence.ragged import Array, Tally, notable, scaled, strongest
from dist_swsp.ranking.history import History
from dist_swsp.tasks.rec import similarity
from dist_swsp.tasks.rec.dataset import RecDataset
lazy from dist_swsp.data.preparation import ROW_GROUP, SHARD

INTERACTIONS = 2**26  # that are counted. The shards are shuffled, so these are a random sample
PROPOSED, TALLIED = 40, 250  # items for each user by each expert
FAINT = 0.03  # a score below this share of a user's best is taken for 0
SIMILAR, FOLLOWED = 60, 30  # the users whose items count, and the items from which a second hop is made
FADING, LATEST = 0.6, 12  # an item's share in what comes next falls so with each later one, and only the latest count
RECENT = 0.1  # the share of the interactions that says what is popular now
SHOWN = 3  # of the user's items, in a reason


class Baskets(NamedTuple):
    """Some users' items, which are a recommender's cases."""

    items: csr_array  # [users, items], with the interactions' weights
    ages: Array | None  # how many later items follow each entry, if order is used

    @classmethod
    def of(cls, history: History, users: Array) -> Self:
        places, offsets = history.places(users), np.append(0, history.sizes(users).cumsum()).astype(np.int32)
        weights = np.ones(len(places), np.float32) if history.weights is None else history.weights[places]
        return cls(
            csr_array((weights, history.items[places], offsets), (len(users), history.n_items)), history.ages(users)
        )

    def weighed(self, factors: Array | float, most: int) -> csr_array:
        """Return the `most` heaviest items of each user, after multiplying their weights."""
        weights = (self.items.data * factors).astype(np.float32)
        return strongest(csr_array((weights, self.items.indices, self.items.indptr), self.items.shape), most)


class RecExperts(Experts):
    breadth = 100

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        names = (name.removesuffix(".shape") for name in arrays if name.endswith(".shape"))
        self.matrices = {name: restored(name, arrays) for name in names if not name.startswith("content")}
        self.content = Content.of(arrays)

    @staticmethod
    def count(dataset: RecDataset, splits: Sequence[str], share: Share) -> Arrays:
        shards = dataset.shards(splits)[: INTERACTIONS // (SHARD * ROW_GROUP) + len(splits) - 1]
        history = History(shards, dataset.facts.users, dataset.facts.items, dataset.ordered)
        log = Baskets.of(history, np.arange(dataset.facts.users)).items
        arrays = {"popularity": np.bincount(log.indices, minlength=log.shape[1]).astype(np.float32)}
        held = scaled(log, np.ones(log.shape[0]), arrays["popularity"].clip(1) ** -0.2)
        matrices = {"together": similarity.together(log, share), "holders": similarity.holders(log)}
        matrices["held"] = similarity.thinned(held, similarity.BASKET)
        if (regression := share(similarity.regression, [log])[0]) is not None:
            matrices["regression"] = regression
        if dataset.ordered:
            matrices["following"], records = similarity.following(history), Records(shards)
            times, items = records.values("time"), records.read(0, len(records))[:, 1]
            recent = items if times is None else items[times >= np.quantile(times, 1 - RECENT)]
            arrays["recent"] = np.bincount(recent, minlength=log.shape[1]).astype(np.float32)
        arrays |= Content.count(dataset.features("items"), arrays["popularity"] > 0)
        return arrays | {key: values for named in matrices.items() for key, values in stored(*named).items()}

    def lacks_facts(self, candidates: Array) -> Array:
        return self.arrays["popularity"][candidates] == 0

    def known(self, cases: Baskets) -> csr_array:
        return cases.items

    def consult(self, cases: Baskets, documents: Any = None) -> Findings:
        users, matrices = cases.items.shape[0], self.matrices
        owned = cases.weighed(1 if cases.ages is None else (1.0 + cases.ages) ** -0.5, 2 * similarity.BASKET)
        sources, ruled_out = {"together": owned}, cases.items * np.float32(1e30)
        factors, tallies = dict[str, tuple[csr_array, csr_array]](), dict[str, Tally]()

        def tally(name: str, left: csr_array, right: csr_array) -> csr_array:
            """Note an expert's scores, which are a product, for the items that each user does not have yet."""
            new = strongest(notable(left @ right - ruled_out, FAINT), TALLIED)
            factors[name], tallies[name] = (left, right), Tally.of(new)
            return new

        together = tally("together", owned, matrices["together"])
        similar = strongest(notable(owned @ matrices["holders"], 3 * FAINT), SIMILAR)
        tally("similar users", similar.power(2), matrices["held"])
        if "regression" in matrices:
            tally("regression", owned, matrices["regression"])
        else:
            tally("two hops", strongest(together, FOLLOWED), matrices["together"])
        if cases.ages is not None:
            sources["following"] = cases.weighed(FADING ** cases.ages.clip(max=4 * LATEST), LATEST)
            following = tally("next", sources["following"], matrices["following"])
            tally("after next", strongest(following, FOLLOWED), matrices["following"])
            tally("soon", owned, matrices["following"])

        def features(pairs: Pairs) -> Columns:
            sizes, popularity = np.diff(cases.items.indptr), self.arrays["popularity"]
            usual = csr_array(
                (np.log1p(popularity[cases.items.indices]), cases.items.indices, cases.items.indptr), owned.shape
            )
            columns = {
                "user's items": np.log1p(sizes)[pairs.queries],
                "their popularity": (usual.sum(1) / sizes.clip(1))[pairs.queries],
            }
            columns |= {
                n: np.log(self.arrays[n][pairs.candidates].clip(1))
                for n in ("popularity", "recent")
                if n in self.arrays
            }
            own = np.flatnonzero(cases.items[pairs]) if len(pairs.queries) else pairs.queries
            for name, (left, right) in factors.items():
                shares, peaks = tallies[name].strengths(pairs, users)
                if len(own):  # they are not tallied, since few calls ask about them
                    scores = (left @ right)[pairs.queries[own], pairs.candidates[own]]
                    shares[own] = (scores / peaks[own].clip(1e-12)).clip(0, 1)
                columns |= {name: shares, f"{name}, log": np.log(shares + 0.05), f"{name}, best": np.log(peaks + 1e-4)}
            return columns

        def reasons(user: int, item: int, names: Names) -> list[Reason]:
            said: list[Reason] = []
            for name, baskets in sources.items():
                basket = baskets[[user]]
                shares = (
                    basket.data * matrices[name][basket.indices][:, [item]].toarray()[:, 0] * (basket.indices != item)
                )
                best = np.argsort(-shares, stable=True)[: min(SHOWN, np.count_nonzero(shares))]
                if listed := "; ".join(names("items", basket.indices[best].tolist())):
                    how = "It often goes with" if name == "together" else "It often comes soon after"
                    said.append({"expert": name, "text": f"{how} these items of the user: {listed}."})
            return [
                *said,
                {"expert": "popularity", "text": f"Users who have it: {self.arrays['popularity'][item]:,.0f}."},
            ]

        findings = Findings(lambda: [some.best(PROPOSED) for some in tallies.values()], features, reasons)
        return findings + self.content.consult(owned, TALLIED // 4) if self.content else findings
