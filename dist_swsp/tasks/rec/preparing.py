"""Prepares a log of interactions: keeps those that are rated well enough, and splits them."""

from functools import partial
from typing import cast

from duckdb import DuckDBPyConnection

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data import records
from dist_swsp.data.database import count
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.preparation import Preparation
from dist_swsp.data.reading import times
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.values import FALSE, TRUE
from dist_swsp.tasks.rec.dataset import LOW_RATED, RecDataset

VALID, TEST = 0.1, 0.2  # shares of the interactions

RATING = f"""coalesce(
    TRY_CAST(replace(replace(rating, ',', '.'), '\u2212', '-') AS DOUBLE),
    CASE WHEN lower(rating) IN {tuple(sorted(TRUE))} THEN 1 WHEN lower(rating) IN {tuple(sorted(FALSE))} THEN 0 END
)"""
ONE_LINE_EACH = 'SELECT count(*) > 20 AND count(*) = count(DISTINCT "user") FROM raw WHERE split = 0'

# A repeated pair counts once, from when it first occurred.
PAIRS = 'CREATE TABLE pairs AS SELECT split, "user", item, min({time}) AS moment FROM raw WHERE {kept} GROUP BY ALL'
# A pair's own hash decides, so it stays in its split as the data grows. Train gets back one of each user that it lost.
STABLE = f"""
CREATE OR REPLACE TABLE pairs AS
SELECT CASE WHEN draw >= {VALID + TEST:g} OR draw = max(draw) OVER (PARTITION BY "user") THEN 0
            WHEN draw >= {TEST} THEN 1 ELSE 2 END AS split, "user", item
FROM (SELECT "user", item, md5_number_lower(concat_ws('\t', $seed, "user", item)) / 2 ** 64 AS draw FROM pairs)
"""
KEEP_EARLIER = (
    'UPDATE pairs SET split = 0 FROM earlier WHERE pairs."user" = earlier."user" AND pairs.item = earlier.item'
)
# A split by time can keep them only by beginning later: after the last of them, or the last of each user's.
KEEP_UNTIL_EARLIER = """
UPDATE pairs SET split = 0 FROM (
    SELECT {within} AS within, min(place) AS last FROM pairs SEMI JOIN earlier USING ("user", item) GROUP BY ALL
) WHERE within = {within} AND place >= last
"""
HELD_OUT = "SELECT count(*) FROM pairs WHERE split > 0"
# The last interactions in the order are held out, and never a user's only one.
SPLIT = f"""
CREATE OR REPLACE TABLE pairs AS
SELECT CASE WHEN place <= round({TEST} * size) THEN 2
            WHEN place <= least(round({VALID + TEST:g} * size), size - 1) THEN 1 ELSE 0 END AS split,
       "user", item, place
FROM (SELECT "user", item, count(*) OVER ({{within}}) AS size,
             row_number() OVER ({{within}} ORDER BY moment DESC, md5(concat_ws('\t', $seed, "user", item))) AS place
      FROM pairs)
"""
ADD_LOW_RATED = """
INSERT INTO records SELECT DISTINCT 3, u.id, i.id
FROM (FROM low ANTI JOIN pairs USING ("user", item)) low
JOIN users u ON u.name = low."user" JOIN items i ON i.name = low.item
"""


def interaction_columns(settings: DataSettings) -> Columns:
    """Return the columns to read: the user, the item, and the rating and the time if the settings need them."""
    return Columns(tuple(RecDataset.columns), tuple(settings.extra_columns), settings, training=True)


def prepare(job: Preparation) -> Values:
    """Read, filter and split the interactions, write them as a dataset, and return the facts about it."""
    db, data, added = job.db, job.settings.data, job.added
    records.load(job, RecDataset, interaction_columns(data), reused="user")
    columns = db.table("raw").columns
    if "rating" in columns:
        unreadable = f"SELECT rating FROM raw WHERE NOT coalesce(isfinite({RATING}), false) LIMIT 1"
        for (rating,) in db.execute(unreadable).fetchall():
            raise UserError(f"{_where(job, 'rating', rating)} is not a number.")
    time, notes = times.read(db, data.date_order, partial(_where, job, "time")) if "time" in columns else ("0", [])
    kept = "true" if data.min_rating is None else f"{RATING} >= {data.min_rating!r}"
    db.execute(PAIRS.format(time=time, kept=kept))
    db.execute(f'CREATE TABLE low AS SELECT "user", item FROM raw WHERE NOT ({kept})')
    below = count(db, "SELECT count(*) FROM low")
    if added:
        _add(db, added, data.split)
    if not count(db, "SELECT count(*) FROM pairs WHERE split = 0"):
        raise UserError(f"No training interaction has a rating of data.min_rating={data.min_rating:g} or more.")
    first = job.sources["train"][0]
    if first.by_order and first.ignored and data.adjacency is None and not added and count(db, ONE_LINE_EACH):
        raise UserError(
            f"{first.path}: No user occurs twice. If each line has a user and all of their items, set "
            "data.adjacency=true. If that column is a row number or a time, set data.columns."
        )
    for role in () if added else ("user", "item"):
        if count(db, f'SELECT count(*) > 20 AND count(*) = count(DISTINCT "{role}") FROM raw'):
            raise UserError(f"No {role} occurs twice. If that column is a row number or a time, set data.columns.")
    if "rating" in columns and count(db, f"SELECT min({RATING}) > 1e6 FROM raw"):
        raise UserError("Every rating is over a million. If that column is a time, set data.rating_column.")
    if job.splitting:
        by_place = SPLIT.format(within="" if data.split == "time" else 'PARTITION BY "user"')
        db.execute(STABLE if data.split == "stable" else by_place, {"seed": job.settings.seed})
        if job.earlier:
            db.register("earlier", job.earlier.records(db))
            _keep_earlier(db, data.split)
    elif "time" in columns:
        raise UserError(f"The data is split already, so data.split={data.split} cannot apply.")
    records.number(db, RecDataset, "pairs")
    rows = count(db, "SELECT count(*) FROM raw") + (sum(added.sizes.values()) if added else 0)
    facts: Values = {"below_min_rating": below, "duplicates": rows - below - count(db, "SELECT count(*) FROM records")}
    if notes:
        facts["skipped"] = notes
    if data.min_rating is not None:
        facts["low_rated"] = count(db, ADD_LOW_RATED)
    return facts | records.write(job, RecDataset, [LOW_RATED] * (data.min_rating is not None))


def _where(job: Preparation, column: str, value: str) -> str:
    """Start a message about a rating or a time, with the file, the user and the item of a row that has it."""
    query = f'SELECT split, "user", item FROM raw WHERE {column} = ? ORDER BY ALL LIMIT 1'
    split, user, item = job.db.execute(query, [value]).fetchall()[0]
    first, *others = job.sources[SPLITS[split]]
    files = f"{first.path} or another part of its table" if others else first.path
    return f"{files}: the {column} {value!r} of user {user!r} and item {item!r}"


def _add(db: DuckDBPyConnection, earlier: Dataset, kind: str) -> None:
    """Join an earlier dataset's interactions to the new ones."""
    if kind.endswith("time"):
        raise UserError(f"data.split={kind} needs the times of the earlier run's data, which are not stored.")
    records.add(db, earlier, "pairs")
    db.execute('CREATE OR REPLACE TABLE pairs AS SELECT DISTINCT split, "user", item, 0 AS moment FROM pairs')
    if low_rated := cast(RecDataset, earlier).low_rated():
        earlier.named(db, low_rated).insert_into("low")


def _keep_earlier(db: DuckDBPyConnection, kind: str) -> None:
    """Give back to train what a warm start's weights have seen, without breaking the order of a split by time."""
    if not kind.endswith("time"):
        db.execute(KEEP_EARLIER)
        return
    planned = count(db, HELD_OUT)
    db.execute(KEEP_UNTIL_EARLIER.format(within="0" if kind == "time" else '"user"'))
    if 2 * count(db, HELD_OUT) < planned:
        raise UserError(
            f"The earlier model was trained on interactions later than most that data.split={kind} would hold out. "
            f"Train without a warm start, or start from a run that has data.split={kind} too."
        )
