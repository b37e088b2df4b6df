"""A training step of a grown model, in which a sample reads as many rows whatever the number of spaces.

In an ordinary step, every space reads its own rows of all the negatives. Here the negatives are scored by their base
vectors alone, and a space reads its rows only of the few that each sample draws. Shapes are as in switch.py.
"""

from dataclasses import replace

import torch
from torch import Tensor

from dist_swsp.core.batch import Bags, Batch
from dist_swsp.model.candidates import Drawn, Shared
from dist_swsp.model.dispatch import Dispatch
from dist_swsp.model.spaces import Step
from dist_swsp.model.switch import Proposal, Scores, SwitchSpaces
from dist_swsp.ops.rows import add_picked


class GrownSpaces(SwitchSpaces):
    """Spaces that are alike, and share all but their own rows. With those at zero, they are one wide space."""

    def forward(self, batch: Batch) -> Scores | Proposal:
        if not batch.focus or batch.negatives.offsets is not None:
            return super().forward(batch)
        self._begin(batch)
        (stack,), k = self.stacks, self.k
        sides = queries, targets, negatives = [self.trunk.request(bags) for bags in batch.sides]

        # The spaces of a family differ only in their rows, so its first space stands for them all.
        families_K = torch.arange(k, device=batch.relations.device)
        dispatch = Dispatch(batch.relations[:, None] + families_K * self.n_relations, [k], self.n_relations, fixed=True)
        (share,) = dispatch.shares
        wanted = stack.request_relations(share, queries)
        all_relations = stack.request_all_relations(wanted, batch)
        routing, _ = self.router.route(None, queries, batch.relations, batch)  # it fetches all of those rows
        assert negatives.base is not None
        biases = queries.query_bias, negatives.answer_bias

        negatives_BC = negatives.base.new_zeros(0, len(batch.negatives))
        if len(share.keys_M):  # a rank with no samples only takes part in the fetches
            with torch.no_grad():
                encoded = stack.encode_for_training(wanted, stack.base_of(queries, share), batch)
                shared = Shared(families_K, negatives.base.unflatten(1, (k, -1)).transpose(0, 1).contiguous())
                negatives_BC = self._combine(dispatch, stack.compare(encoded, shared), routing, *biases)

        def finish(columns_BH: Tensor) -> Scores:
            spaces_M = routing.spaces_BK.flatten().index_select(0, dispatch.order)
            first_M, columns_MH = spaces_M * stack.features, columns_BH.index_select(0, share.samples_M)
            heads, tails, drawn = stack.entities.request(
                share.take(batch.queries).shift(first_M),
                share.take(batch.targets).shift(first_M),
                Bags((batch.negatives.ids.take(columns_MH) + first_M[:, None]).flatten()),
            )
            self.exchange.fetch()
            if not len(spaces_M):
                return Scores(negatives_BC[:, 0], negatives_BC.gather(1, columns_BH), routing, [])
            step = Step(replace(wanted, heads=heads), tails, drawn, all_relations)
            encoded, paired, penalty = stack.paired_scores(step, sides, batch)
            slices = (columns_MH * k + spaces_M[:, None] % k).flatten()
            vectors = add_picked(drawn["vector"], stack.slices_of(negatives), slices)
            index_MH = torch.arange(len(vectors), device=vectors.device).view_as(columns_MH)
            scores_MH = stack.compare(encoded, Drawn(Shared(families_K[:1], vectors[None]), index_MH))
            target_B, self_score_B = self._combine_targets(dispatch, paired, routing, queries, targets)
            drawn_BH = self._combine_drawn(dispatch, scores_MH, routing, biases, columns_BH)
            return Scores(target_B, drawn_BH, routing, [penalty], self_score_B)

        return Proposal(negatives_BC, routing, finish)
