"""Makes the paper's tables and figures from our own runs.

Each exhibit is a function that returns a section of Markdown. All ranks must call it together.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev

from matplotlib.figure import Figure

from dist_swsp.core.storage import require_free, require_own
from dist_swsp.studies.markdown import literal, table
from dist_swsp.studies.paper import published
from dist_swsp.studies.paper.lab import GRAPHS, RATINGS, Lab, Result
from dist_swsp.studies.sweep import ranking_microseconds, training_microseconds

PRODUCT = "model.k=5", "model.combine=sum", "model.gate_weights=false"
SPACES, ACTIVE = (2, 4, 8, 16), (1, 2, 3, 4, 5)
OUR_GATE = "model.gate_input=query", "model.gate_layer=linear"
MEASURES: dict[str, Callable[[Result], float]] = {  # the panels of Figures 4 and 5
    "test MRR": lambda result: result["test"]["mrr"],
    "training, µs per sample": training_microseconds,
    "ranking, µs per query": ranking_microseconds,
}


def table2(lab: Lab) -> str:
    """Compare link prediction by SwisE and by the baselines."""
    metrics, rows = ["mrr", "hits@1", "hits@3", "hits@10"], []
    for name, (recipe, theirs) in published.TABLE_2.items():
        runs = [lab.results(dataset, recipe.format(dataset=dataset)) if recipe else [] for dataset in GRAPHS]
        rows.append([name, *_ours_and_published(runs, "test", metrics, theirs)])
    return "## Table 2: link prediction\n\n" + table(["Model", *_heads(GRAPHS, metrics)], rows)


def table3(lab: Lab) -> str:
    """Compare single, product and switch spaces on WN18RR."""

    def row(kind: str, spaces: str, theirs: str, *changes: str) -> list[str]:
        runs = lab.results("wn18rr", "paper/wn18rr", f"model.spaces={spaces}", *changes)
        return [kind, f"`{spaces}`", *_ours_and_published([runs], "test", ["mrr", "hits@3"], theirs)]

    rows = [row("Single", *published.SINGLE_3, "model.k=1")]
    rows += [row("Product", spaces, theirs, *PRODUCT) for spaces, (theirs, _) in published.TABLE_3.items()]
    rows += [row("Switch, K = 2", spaces, theirs) for spaces, (_, theirs) in published.TABLE_3.items()]
    return "## Table 3: product and switch spaces on WN18RR\n\n" + table(["Space", "Model", "mrr", "hits@3"], rows)


def table4(lab: Lab) -> str:
    """Compare single, product and switch spaces as recommenders."""

    def row(kind: str, name: str, theirs: str, recipe: str, *changes: str) -> list[str]:
        runs = [lab.results(dataset, recipe.format(dataset=dataset), *changes) for dataset in RATINGS]
        return [kind, name, *_ours_and_published(runs, "train_hidden", metrics, theirs)]

    metrics = ["map", "p@10", "r@10"]
    rows = [row("Single", name, theirs, recipe) for name, (recipe, theirs) in published.SINGLES_4.items()]
    for kind, column, changes in ("Product", 0, PRODUCT), ("Switch, K = 4", 1, ()):
        for spaces, theirs in published.TABLE_4.items():
            rows.append(row(kind, f"`{spaces}`", theirs[column], "paper/{dataset}", f"model.spaces={spaces}", *changes))
    heads = ["Space", "Model", *_heads(RATINGS, metrics)]
    return "## Table 4: recommendation, with only train items hidden\n\n" + table(heads, rows)


def figure2(lab: Lab) -> str:
    """Plot which geometries the test queries of each graph use together."""
    shares = {dataset: sum(_routes(lab, dataset).values(), Counter[str]()) for dataset in GRAPHS}
    return _bar_charts(lab, "figure2", "Figure 2: the kinds of space that test queries use together", shares)


def figure3(lab: Lab) -> str:
    """Plot which geometries the three most frequent relations of FB15k-237 use together."""
    routes = _routes(lab, "fb15k-237")
    frequent = sorted(routes, key=lambda name: -routes[name].total())[:3]
    title = "Figure 3: the same for the three most frequent relations of FB15k-237"
    return _bar_charts(lab, "figure3", title, {name: routes[name] for name in frequent})


def figure4(lab: Lab) -> str:
    """Plot quality and cost against the number of spaces."""
    curves = {
        name: {n: lab.results("wn18rr", "paper/wn18rr", f"model.spaces=P100*{n}", *gate) for n in SPACES}
        for name, gate in (("the paper's gate", ()), ("our default gate", OUR_GATE))
    }
    return _line_charts(lab, "figure4", "Figure 4: N spaces `P100` with K = 2, on WN18RR", "N", curves)


def figure5(lab: Lab) -> str:
    """Plot quality and cost against the number of active spaces, K."""
    curve = {k: lab.results("wn18rr", "paper/wn18rr", f"model.k={k}") for k in ACTIVE}
    return _line_charts(lab, "figure5", "Figure 5: K of `D100*4,E100`, on WN18RR", "K", {"the paper's gate": curve})


EXHIBITS = {exhibit.__name__: exhibit for exhibit in (table2, table3, table4, figure2, figure3, figure4, figure5)}


def make(lab: Lab, only: Sequence[str]) -> str:
    """Write results.md and the figures, and return the text. `only` names the exhibits, and by default all are made."""
    lab.group.once(lambda: _require_own(lab.out))
    epochs = ", ".join(f"{count} on {name}" for name, count in lab.epochs.items()) or "as in the recipes"
    changed = f" Other changes: `{' '.join(lab.overrides)}`." if lab.overrides else ""
    sections = [f"Seeds: {lab.seeds}. Epochs: {epochs}.{changed} The paper's figures are in brackets."]
    text = "\n\n".join(sections + [exhibit(lab) for name, exhibit in EXHIBITS.items() if name in only or not only])
    lab.group.once(lambda: (lab.out / "results.md").write_text(text + "\n", "utf-8"))
    return text


def _require_own(out: Path) -> None:
    """Refuse to replace a page or a picture that an earlier call did not write."""
    require_own(out / "results.md", b"The paper's figures are in brackets.", "page of results")
    if not any(out.glob(f"results/*-{'?' * 12}.json")):
        for name in EXHIBITS:
            require_free(out / f"{name}.png")


def _heads(datasets: Sequence[str], metrics: Sequence[str]) -> list[str]:
    return [f"{dataset} {metric}" if metric == metrics[0] else metric for dataset in datasets for metric in metrics]


def _ours_and_published(runs: Sequence[list[Result]], split: str, metrics: Sequence[str], theirs: str) -> list[str]:
    """Return a cell for each dataset and metric, with our result and then the paper's in brackets."""
    ours = [_mean_and_stdev([result[split][metric] for result in results]) for results in runs for metric in metrics]
    return [f"{our} ({their})".strip() for our, their in zip(ours, theirs.split(), strict=True)]


def _mean_and_stdev(values: Sequence[float]) -> str:
    figures = [mean(values)] if len(values) == 1 else [mean(values), stdev(values)] if values else []
    return "±".join(f"{figure:.3f}".removeprefix("0") for figure in figures)


def _routes(lab: Lab, dataset: str) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = {}
    for result in lab.results(dataset, f"paper/{dataset}"):
        for relation, counts in result["routes"].items():
            found.setdefault(relation, Counter()).update(counts)
    return found


def _bar_charts(lab: Lab, name: str, title: str, panels: Mapping[str, Counter[str]]) -> str:
    figure, rows = Figure(figsize=(4.5 * len(panels), 3), layout="constrained"), []
    for index, (label, counts) in enumerate(panels.items(), 1):
        shares = {kinds: counts[kinds] / counts.total() for kinds in sorted(counts)}
        axes = figure.add_subplot(1, len(panels), index, ylabel="share of queries")
        axes.set_title(label[-50:], fontsize=9, parse_math=False)
        axes.bar(list(shares), list(shares.values()))
        rows.append([literal(label), ", ".join(f"{kinds} {share:.0%}" for kinds, share in shares.items())])
    return _section(lab, name, title, figure, table(["", "Shares"], rows))


def _line_charts(lab: Lab, name: str, title: str, axis: str, curves: Mapping[str, Mapping[int, list[Result]]]) -> str:
    figure, rows = Figure(figsize=(12, 3), layout="constrained"), []
    for index, (measure, read) in enumerate(MEASURES.items(), 1):
        axes = figure.add_subplot(1, 3, index, title=measure, xlabel=axis)
        for label, curve in curves.items():
            heights = [mean(map(read, results)) for results in curve.values()]
            axes.plot(list(map(str, curve)), heights, marker="o", label=label)
            rows.append([f"{measure}, {label}", *(f"{y:.3g}" if y < 100 else f"{y:,.0f}" for y in heights)])
        axes.set_ylim(bottom=0)
    axes.legend()
    return _section(lab, name, title, figure, table([axis, *map(str, curve)], rows))


def _section(lab: Lab, name: str, title: str, figure: Figure, numbers: str) -> str:
    lab.group.once(lambda: figure.savefig(lab.out / f"{name}.png", dpi=80))
    return f"## {title}\n\n![]({name}.png)\n\n{numbers}"
