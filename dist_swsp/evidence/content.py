"""The evidence of features: how like a candidate's they are to a *profile*, such as the sum of a user's items'."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.core.answers import Reason
from dist_swsp.core.scoring import Pairs
from dist_swsp.evidence.cooccurrence import product
from dist_swsp.evidence.experts import Arrays, Columns, Findings, Names, alone, restored, stored
from dist_swsp.evidence.ragged import Array, entries, expand, only, scaled, strongest

HOLDERS, SEARCHED = 512, 48  # a search reads so many things of each token, for so many tokens of a profile
CELLS = 2**22  # of the profiles that are made dense at a time
SHOWN = 5  # tokens in a reason


@dataclass(frozen=True)
class Content:
    features: csr_array  # [things, tokens]
    holders: list[csr_array]  # [tokens, things]: the things with facts, and those without, which are proposed apart

    @classmethod
    def of(cls, arrays: Arrays) -> Content | None:
        if "content.shape" not in arrays:
            return None
        return cls(restored("content", arrays), [restored(f"content{kind}", arrays) for kind in range(2)])

    @staticmethod
    def count(features: csr_array | None, has_facts: Array) -> dict[str, Array]:
        if features is None:
            return {}
        by_token, arrays = features.T.tocsr(), stored("content", features)
        for kind, things in enumerate([has_facts, ~has_facts]):
            arrays |= stored(
                f"content{kind}", strongest(only(by_token, np.flatnonzero(things[by_token.indices])), HOLDERS)
            )
        return arrays

    def consult(self, sources: csr_array, most: int) -> Findings:
        """Compare candidates with the weighted sums of some things [queries, things], and propose the `most` alike."""
        profiles = sources @ self.features
        profiles = scaled(profiles, profiles.power(2).sum(1).clip(1e-12) ** -0.5)
        search = partial(product, strongest(profiles, SEARCHED), share=alone)

        def proposed() -> list[Pairs]:
            return [entries(search(some, lambda block, _: strongest(block, most))) for some in self.holders if some.nnz]

        def features(pairs: Pairs) -> Columns:
            cosines = self._cosines(profiles, pairs)
            return {"features": cosines, "features, log": np.log(cosines.clip(0) + 0.02)}

        def reasons(query: int, candidate: int, names: Names) -> list[Reason]:
            shared = strongest(csr_array(profiles[[query]].multiply(self.features[[candidate]])), SHOWN)
            tokens = ", ".join(names("features", shared.indices[np.argsort(-shared.data)].tolist()))
            return [{"expert": "features", "text": f"These features match: {tokens}."}] if tokens else []

        return Findings(proposed, features, reasons)

    def _cosines(self, profiles: csr_array, pairs: Pairs) -> Array:
        found, features = np.zeros(len(pairs.queries), np.float32), self.features
        step = max(CELLS // max(features.shape[1], 256 * features.nnz // features.shape[0], 1), 1)
        for start in range(0, profiles.shape[0], step):
            some = slice(*pairs.queries.searchsorted([start, start + step]))
            pair, places = expand(features.indptr[pairs.candidates[some]], features.indptr[pairs.candidates[some] + 1])
            weights = profiles[start : start + step].toarray()[
                pairs.queries[some][pair] - start, features.indices[places]
            ]
            found[some] = np.bincount(pair, weights * features.data[places], len(found[some]))
        return found
