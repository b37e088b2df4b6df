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
    c, tan, arctan = (size, torch.tan, torch.atan) if kind == "D" else (-size, torch.tanh, torch.atanh)

    def exp(v):
        return tan(size**0.5 * norm(v)) * v / (size**0.5 * norm(v))

    query = add(rotate(add(exp(head), exp(alpha), c), angles), exp(beta), c)
    return -((2 / size**0.5 * arctan(size**0.5 * norm(add(-query, exp(tail), c)))) ** 2).squeeze(-1)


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


def space_scores(w, index, space, heads, tails, relations, settings):
    table = w[f"space{index}.entities.vector"]
    if settings.trunk:
        table = table + w["trunk.entities.vector"][:, : space.dim]
    head, tail = (heads @ table)[:, None], tails @ table

    def relation(name):
        return w[f"space{index}.relations.{name}"][relations, None]

    if settings.score == "complex":
        return complex_score(head, tail, relation("real"), relation("imag"))
    size = settings.initial_curvature
    if space.kind != "E" and settings.curvature != "fixed":
        size = (
            w[f"space{index}.shape.log_curvature"] if settings.curvature == "space" else relation("log_curvature")
        ).exp()
    return swise(space.kind, head, tail, relation("alpha"), relation("beta"), relation("angle"), size)


def gate(w, heads, relations, noise, settings):
    """Equations 7 to 10, and the two losses of Shazeer et al."""
    n, k = noise.shape[1], settings.k
    out = w["trunk.relations.vector"][relations] @ w["gate.weight"][0] + w["gate.bias"]
    if settings.gate_input == "query":
        query = heads @ w["trunk.entities.vector"]
        out = out + (query.detach() if settings.trunk else query) @ w["gate.weight"][1]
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
    return torch.cat([target, negatives]).logsumexp(0) - target[0]


def scores_and_loss(w, spaces, batch, noise, settings):
    model, n, features = settings.model, len(spaces), len(w["space0.entities.vector"])
    heads, negatives = membership(batch.queries, features), membership(batch.negatives, features)
    tails = torch.cat([membership(batch.targets, features)[:, None], negatives.expand(len(heads), -1, -1)], 1)
    each = torch.stack([space_scores(w, i, s, heads, tails, batch.relations, model) for i, s in enumerate(spaces)], 1)
    factors, balance = torch.ones(len(heads), n, dtype=torch.float64), 0
    if model.k < n or (model.gate_weights and n > 1):
        active, gates, probabilities, balance = gate(w, heads, batch.relations, noise, model)
        factors = gates if model.gate_weights else active.double()
        if model.k == 1 or not model.gate_weights:
            each = each * (1 + probabilities - probabilities.detach())[:, :, None]
    factors = factors[:, :, None]
    scores = (factors * each).sum(1) if model.combine == "sum" else (factors * each.exp()).sum(1).log()  # equation 11
    if model.biases:
        scores = scores + heads @ w["trunk.entities.bias"][:, :1] + tails @ w["trunk.entities.bias"][:, 1]
    losses = [sample_loss(s[:1], s[1:][valid], settings.train) for s, valid in zip(scores, batch.valid, strict=True)]
    return scores, torch.stack(losses).mean() + settings.train.balance * balance
