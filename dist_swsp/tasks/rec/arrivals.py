"""Adds interactions and descriptions that came after training to the questions of a recommender."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists
from dist_swsp.data.database import count, database
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.evidence.experts import alone, stored
from dist_swsp.evidence.ragged import Array, entries, only, resized, rows_of
from dist_swsp.ranking.history import History
from dist_swsp.tasks.arrivals import Arrivals, Widened
from dist_swsp.tasks.layout import Layout
from dist_swsp.tasks.rec import similarity
from dist_swsp.tasks.rec.evidence import Baskets, RecExperts
from dist_swsp.tasks.rec.questions import UserQuestions
lazy from dist_swsp.data import weights
lazy from dist_swsp.data.reading import times
lazy from dist_swsp.tasks.rec.preparing import RATING

ROWS = """
SELECT "user", item, {liked} AS liked, weight FROM raw ORDER BY {time}, rowid
"""


class Log(NamedTuple):
    """Interactions, in the order of time."""

    users: Any
    items: Any
    liked: Array  # False for those below data.min_rating
    weights: Array


def extended(
    questions: UserQuestions, facts: Location | None, features: Location | None, user_features: Location | None
) -> UserQuestions:
    """Return the same questions, for a log that has some more interactions, users and items."""
    before, by_id = questions.dataset, questions.settings.model.user == "id"
    if user_features and by_id:
        raise UserError(f"{questions.path} knows users only by name. For new users, train with model.user=bag.")
    log = read_log(questions, facts) if facts else Log([], [], np.zeros(0, bool), np.zeros(0, np.float32))
    encoding, liked = questions.reading.get("encoding", "utf-8"), np.array(log.items, object)[log.liked]
    new = Arrivals.of(before, "items", questions.trained["items"], liked, features, encoding)
    users = Arrivals.of(before, "users", before.facts.users, log.users, user_features, encoding)
    dataset, size = users.added_to(new.added_to(before)), max(new.stop, before.facts.items)
    log = log._replace(users=dataset.find("users", log.users), items=dataset.find("items", log.items))
    known = _joined(questions.known, log, log.liked, new.first, users.stop, size)
    hidden = _joined(questions.hidden, log, log.items >= 0, new.first, users.stop, size)
    active = Baskets.of(known, np.unique(log.users)).items

    layout, peers = Layout(before, ["items", "users" if by_id else "items"]), new.peers(active)
    unused, second = Lists(np.zeros(size - new.stop, np.int64)), layout.starts[1]
    pieces: list[range | Lists] = [range(new.first), new.lists(layout, 0, peers), unused]
    if by_id:
        pieces += [range(second, layout.things), Lists(np.zeros(len(users.names), np.int64))]
    else:
        pieces += [
            range(second, second + new.first),
            new.lists(layout, 1, peers),
            unused,
            range(layout.things, layout.rows),
        ]
    if questions.known.profiles is not None and users.features is not None:
        profiles = Lists.joined([questions.known.profiles, layout.tokens("users", users.features)])
        known.profiles = Lists(profiles.ids + 2 * size - layout.things, profiles.offsets, profiles.weights)

    evidence = questions.evidence
    if evidence:
        evidence = replace(evidence, experts=_with_more(cast(RecExperts, evidence.experts), new, active))
    trained = {**questions.trained, "items": new.stop}
    scorer = Widened.of(questions.scorer, pieces)
    found = replace(questions, dataset=dataset, scorer=scorer, trained=trained, evidence=evidence)
    found.known, found.hidden = known, hidden
    return found


def read_log(questions: UserQuestions, path: Location) -> Log:
    """Read interactions as training does. Without times, they are in the order of the file."""
    data, scale = questions.dataset.settings, questions.dataset.facts.weighting
    wanted = questions.columns(questions.roles)
    extra = {"min_rating", "rating_column", "time_column", "weight_column"}
    settings = wanted.settings.model_copy(update=data.model_dump(include=extra))
    optional = settings.if_present(*["time"] * questions.dataset.ordered, *["weight"] * bool(scale))
    wanted = replace(
        wanted, extras=tuple(settings.extra_columns), settings=settings, training=True, if_present=optional
    )
    with database() as db:
        for number, block in enumerate(filter(len, RecordFile(path, wanted))):
            (db.from_arrow(block).insert_into if number else db.from_arrow(block).create)("raw")
        if not count(db, "SELECT count(*) FROM duckdb_tables()"):
            raise UserError(f"{path} has no interactions.")
        weights.read(db, lambda weight: f"{path}: the weight {weight!r}")
        is_timed = "time" in db.table("raw").columns
        time = times.read(db, data.date_order, lambda time: f"{path}: the time {time!r}")[0] if is_timed else "rowid"
        liked = "true" if data.min_rating is None else f"coalesce({RATING} >= {data.min_rating!r}, false)"
        rows = db.sql(ROWS.format(liked=liked, time=time)).to_arrow_table()
    given = scale.damped(rows["weight"].fill_null(scale.median).to_numpy()) if scale else np.ones(len(rows), "f")
    return Log(rows["user"].to_pylist(), rows["item"].to_pylist(), rows["liked"].to_numpy(), given)


def _joined(history: History, log: Log, chosen: Array, trained: int, users: int, items: int) -> History:
    """Put the chosen interactions after those of a history, which keeps only its trained items."""
    kept = history.items < trained
    owners = np.append(rows_of(history.starts)[kept], log.users[chosen])
    ids = np.append(history.items[kept], log.items[chosen])
    first = np.unique(owners << 32 | ids, return_index=True)[1]
    amounts = None if history.weights is None else np.append(history.weights[kept], log.weights[chosen])[first]
    order = None if history.times is None else np.append(history.times[kept], 2**31 + np.flatnonzero(chosen))[first]
    return History.of_lists(np.bincount(owners[first], minlength=users), ids[first], items, amounts, order)


def _with_more(experts: RecExperts, new: Arrivals, active: csr_array) -> RecExperts:
    """Count which items go with the new ones, given the baskets of the users who have more interactions."""
    size, before = active.shape[1], len(experts.arrays["popularity"])
    arrays = {
        name: np.pad(experts.arrays[name], (0, size - before)) for name in {"popularity", "recent"} & {*experts.arrays}
    }
    users = np.bincount(active.indices[active.indices >= new.first], minlength=size)
    matrices = {
        name: resized(
            matrix, matrix.shape[0] if name == "held" else size, matrix.shape[1] if name == "holders" else size
        )
        for name, matrix in experts.matrices.items()
    }
    together = similarity.together(active, alone, arrays["popularity"])
    matrices["together"] += only(together, np.flatnonzero(np.maximum(*entries(together)) >= new.first))
    arrays = {name: (counts + users).astype(np.float32) for name, counts in arrays.items()}
    arrays |= {key: values for named in matrices.items() for key, values in stored(*named).items()}
    return RecExperts(arrays | new.content(experts.content, size))
