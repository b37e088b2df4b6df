"""The paper's equations as they are written: dense, in float64, and sharing no code with the product."""

import torch
from torch.nn.functional import logsigmoid, softplus


def norm(x):
    return (x.square().sum(-1, keepdim=True) + 1e-40).sqrt()


def add(x, y, c):  # equation 1
    xy, xx, yy = (x * y).sum(-1, keepdim=True), norm(x) ** 2, norm(y) ** 2
    return ((1 - 2 * c * xy - c * yy) * x + (1 + c * xx) * y) / (1 - 2 * c * xy + c**2 * xx * yy)


def rotate(x, angles):
    columns = list(x.unbind(-1))
    for i in range(x.shape[-1] // 2):
        a, b, cos, sin = columns[2 * i], columns[2 * i + 1], angles[..., i].cos(), angles[..., i].sin()
        columns[2 * i : 2 * i + 2] = cos * a - sin * b, sin * a + cos * b
    return torch.stack(columns, -1)


def swise(kind, head, tail, alpha, beta, angles, size):  # equations 2, 3, 12 and 13
    if kind == "E":
        return -((rotate(head + alpha, angles) + beta - tail) ** 2).sum(-1)
    c, exp, closeness = curved(kind, size)
    return closeness(add(rotate(add(exp(head), exp(alpha), c), angles), exp(beta), c), exp(tail))


def curved(kind, size):
    """The curvature, the exponential map and minus the squared distance."""
    if kind == "E":
        return 0, lambda v: v, lambda x, y: -((x - y) ** 2).sum(-1)
    c, tan, arctan = (size, torch.tan, torch.atan) if kind == "D" else (-size, torch.tanh, torch.atanh)
    return (
        c,
        lambda v: tan(size**0.5 * norm(v)) * v / (size**0.5 * norm(v)),
        lambda x, y: -((2 / size**0.5 * arctan(size**0.5 * norm(add(-x, y, c)))) ** 2).squeeze(-1),
    )


def quaternions(x):
    """As 2 x 2 complex matrices, whose product is Hamilton's."""
    a, b, c, d = x.chunk(4, -1)
    z, w = torch.complex(a, b), torch.complex(c, d)
    return torch.stack([torch.stack([z, w], -1), torch.stack([-w.conj(), z.conj()], -1)], -2)


def flat_score(name, head, tail, relation):
    if name == "complex":
        return complex_score(head, tail, relation("real"), relation("imag"))
    if name == "cosine":  # the gradient skips the division, as StarSpace's does
        head, tail = (x + (x / norm(x) - x).detach() for x in (head, tail))
    if name == "additive":
        head = head + relation("shift")
    if name == "transe":
        return -(head + relation("shift") - tail).abs().sum(-1)
    if name == "rotate":
        h, t = (torch.complex(*x.chunk(2, -1)) for x in (head, tail))
        return -(h * torch.exp(1j * relation("angle")) - t).abs().sum(-1)
    if name == "quate":
        h, r, t = map(quaternions, (head, relation("factor"), tail))
        return ((h @ (r / torch.linalg.det(r).real.sqrt()[..., None, None])) * t.conj()).real.sum((-1, -2, -3)) / 2
    return (head * (relation("factor") if name == "distmult" else 1) * tail).sum(-1)


def complex_score(head, tail, real, imag):
    (a, b), (c, d) = (head[..., 0::2], head[..., 1::2]), (tail[..., 0::2], tail[..., 1::2])
    return (a * real * c + b * real * d + a * imag * d - b * imag * c).sum(-1)


def membership(bags, features):
    matrix = torch.zeros(len(bags), features, dtype=torch.float64)
    for bag in range(len(bags)):
        if bags.offsets is None:
            matrix[bag, bags.ids[bag]] = 1
        else:
            for i in range(bags.offsets[bag], bags.offsets[bag + 1]):
                matrix[bag, bags.ids[i]] += bags.weights[i]
    return matrix


def vectors(w, index, space, settings):
    table = w[f"space{index}.entities.vector"]
    return table + w["trunk.entities.vector"][:, : space.dim] if settings.trunk else table


def space_scores(w, index, space, heads, tails, relations, settings):
    table = vectors(w, index, space, settings)
    head, tail = (heads @ table)[:, None], tails @ table

    def relation(name):
        return w[f"space{index}.relations.{name}"][relations, None]

    if space.score not in ("swise", "mur", "distance"):
        return flat_score(space.score, head, tail, relation)
    size = settings.initial_curvature
    if space.kind != "E" and settings.curvature != "fixed":
        size = (
            w[f"space{index}.shape.log_curvature"] if settings.curvature == "space" else relation("log_curvature")
        ).exp()
    c, exp, closeness = curved(space.kind, size)
    if space.score == "distance":
        return closeness(exp(head), exp(tail))
    if space.score == "mur":
        return closeness(exp(head * relation("factor")), add(exp(tail), exp(relation("shift")), c))
    return swise(space.kind, head, tail, relation("alpha"), relation("beta"), relation("angle"), size)


def gate_outputs(w, spaces, heads, tails, relations, settings):
    """For each query, or for each pair."""
    if settings.gate_input in ("query", "relation"):
        out = w["trunk.relations.vector"][relations] @ w["gate.weight"][0] + w["gate.bias"]
        if settings.gate_input == "query":
            query = heads @ w["trunk.entities.vector"]
            out = out + (query.detach() if settings.trunk else query) @ w["gate.weight"][1]
        return out
    tables, rows = [vectors(w, i, space, settings) for i, space in enumerate(spaces)], []
    for i, table in enumerate(tables):
        names = (f"space{i}.relations.{name}" for name in ("alpha", "beta", "factor", "shift", "real", "imag"))
        rows += [heads @ table, *(w[name][relations] for name in names if name in w)]
    if settings.gate_input == "pair":  # equation 6
        pairs = torch.cat([torch.cat(rows, 1)[:, None].expand(-1, tails.shape[1], -1), tails @ torch.cat(tables, 1)], 2)
        return pairs.flatten(0, 1) @ torch.cat([w["gate.weight"], w["gate.of_candidate"]]) + w["gate.bias"]
    if settings.gate_layer == "linear":
        return torch.cat(rows, 1) @ w["gate.weight"] + w["gate.bias"]
    image = torch.cat(rows, 1)[:, None]
    if settings.gate_layer == "conv2d":
        image = torch.nn.utils.rnn.pad_sequence([row.T for row in rows]).permute(2, 1, 0)
    patches = image.unfold(1, min(5, image.shape[1]), 3).unfold(2, min(5, image.shape[2]), 3)
    halves = zip(w["gate.kernels"], w["gate.weight"].chunk(2, 1), strict=True)
    return (
        torch.cat([(patches * kernel).sum((3, 4)).flatten(1) @ weight for kernel, weight in halves], 1) + w["gate.bias"]
    )


def penalty(w, index, space, heads, targets, relations, settings):
    table, name = vectors(w, index, space, settings.model), f"space{index}.relations."
    parts = [heads @ table, targets @ table]
    if space.score == "complex":
        parts = [torch.complex(x[:, 0::2], x[:, 1::2]) for x in parts]
        parts.append(torch.complex(w[name + "real"], w[name + "imag"])[relations])
    elif space.score == "distmult":
        parts.append(w[name + "factor"][relations])
    if settings.train.norm == "dura" and len(parts) == 3:
        head, tail, relation = (x.abs() ** 2 for x in parts)
        return (3 * head * relation + (head + tail) / 2).sum(1)
    return sum((x.abs() ** (3 if settings.train.norm == 3 else 2)).sum(1) for x in parts)


def gate(out, noise, settings):
    """Equations 7 to 10, and the two losses of Shazeer et al."""
    n, k = noise.shape[1], settings.k
    clean, spread = out[:, :n], softplus(out[:, n:]) + 0.01
    logits = clean + spread * noise
    active = logits >= logits.sort(1, descending=True).values[:, k - 1, None]
    gates = logits.masked_fill(~active, -torch.inf).softmax(1)
    totals = [gates.sum(0)]
    if k < n:
        others = [torch.cat([logits[:, :i], logits[:, i + 1 :]], 1) for i in range(n)]
        bars = torch.stack([rest.sort(1, descending=True).values[:, k - 1] for rest in others], 1)
        totals.append(torch.distributions.Normal(0.0, 1.0).cdf((clean - bars) / spread).sum(0))
    return active, gates, logits.softmax(1), sum((t - t.mean()).square().mean() / t.mean() ** 2 for t in totals)


def sample_loss(target, negatives, settings):
    if settings.loss == "logistic":  # equation 14
        return -logsigmoid(torch.cat([target, -negatives])).mean()
    if settings.loss == "adversarial":
        hardness = (settings.temperature * negatives.detach()).softmax(0)
        return -logsigmoid(target[0]) - (hardness * logsigmoid(-negatives)).sum()
    if settings.loss == "hinge":  # equation 16
        return (settings.margin - target + negatives).clamp_min(0).sum() / max(len(negatives), 1)
    if settings.loss == "margin":
        violating = negatives[negatives > target - settings.margin]
        return (settings.margin - target + violating).sum() / max(len(violating), 1)
    if settings.loss == "bpr":
        return -logsigmoid(target - negatives).sum() / max(len(negatives), 1)
    return (settings.scale * torch.cat([target, negatives])).logsumexp(0) - settings.scale * target[0]


def scores_and_loss(w, spaces, batch, noise, settings):
    model, n, features = settings.model, len(spaces), len(w["space0.entities.vector"])
    heads, negatives = membership(batch.queries, features), membership(batch.negatives, features)
    tails = torch.cat([membership(batch.targets, features)[:, None], negatives.expand(len(heads), -1, -1)], 1)
    each = torch.stack([space_scores(w, i, s, heads, tails, batch.relations, model) for i, s in enumerate(spaces)], 1)
    factors, balance, used = torch.ones(len(heads), n, 1, dtype=torch.float64), 0, torch.ones(len(heads), n)
    if model.k < n or (model.gate_weights and n > 1):
        active, *found, balance = gate(
            gate_outputs(w, spaces, heads, tails, batch.relations, model), noise.view(-1, n), model
        )
        used = used if model.gate_input == "pair" else active
        active, gates, probabilities = (x.view(len(heads), -1, n).mT for x in (active, *found))
        factors = gates if model.gate_weights else active.double()
        if model.k == 1 or not model.gate_weights:
            each = each * (1 + probabilities - probabilities.detach())
    scores = (factors * each).sum(1) if model.combine == "sum" else (factors * each.exp()).sum(1).log()  # equation 11
    if model.biases:
        scores = scores + heads @ w["trunk.entities.bias"][:, :1] + tails @ w["trunk.entities.bias"][:, 1]
    losses = [sample_loss(s[:1], s[1:][valid], settings.train) for s, valid in zip(scores, batch.valid, strict=True)]
    sizes = torch.stack(
        [penalty(w, i, s, heads, tails[:, 0], batch.relations, settings) for i, s in enumerate(spaces)], 1
    )
    losses = torch.stack(losses) + settings.train.regularization * (sizes * used).sum(1)
    return scores, losses.mean() + settings.train.balance * balance
