"""Prepares a log of interactions: keeps those that are rated well enough, and splits them."""

from functools import partial
from typing import cast

from duckdb import DuckDBPyConnection

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data import records, weights
from dist_swsp.data.database import count
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.features import preparing as features
from dist_swsp.data.preparation import Preparation
from dist_swsp.data.reading import times
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.values import FALSE, TRUE
from dist_swsp.tasks.rec import splitting
from dist_swsp.tasks.rec.dataset import LOW_RATED, RecDataset

RATING = f"""coalesce(
    TRY_CAST(replace(replace(rating, ',', '.'), '\u2212', '-') AS DOUBLE),
    CASE WHEN lower(rating) IN {tuple(sorted(TRUE))} THEN 1 WHEN lower(rating) IN {tuple(sorted(FALSE))} THEN 0 END
)"""
ONE_LINE_EACH = 'SELECT count(*) > 20 AND count(*) = count(DISTINCT "user") FROM raw WHERE split = 0'

# A repeated pair counts once, from when it first occurred, with the sum of its weights.
PAIRS = """
CREATE OR REPLACE TABLE pairs AS SELECT split, "user", item, fsum(weight) AS weight, min({time})::DOUBLE AS time
FROM {rows} GROUP BY ALL
"""
TIMED = "SELECT count(time) = count(*) AND min(time) < max(time) FROM pairs WHERE split = 0"
ADD_LOW_RATED = """
INSERT INTO records (split, "user", item) SELECT DISTINCT 3, u.id, i.id
FROM (FROM low ANTI JOIN pairs USING ("user", item)) low
JOIN users u ON u.name = low."user" JOIN items i ON i.name = low.item
"""


def interaction_columns(settings: DataSettings) -> Columns:
    """Return the columns to read: the user, the item, any time and weight, and the rating if the settings need it."""
    names, extras = tuple(RecDataset.columns), tuple(settings.extra_columns)
    return Columns(names, extras, settings, training=True, if_present=settings.if_present("time", "weight"))


def prepare(job: Preparation) -> Values:
    """Read, filter and split the interactions, write them as a dataset, and return the facts about it."""
    db, data, added = job.db, job.settings.data, job.added
    records.load(job, RecDataset, interaction_columns(data), reused="user")
    if "rating" in db.table("raw").columns:
        unreadable = f"SELECT rating FROM raw WHERE NOT coalesce(isfinite({RATING}), false) LIMIT 1"
        for (rating,) in db.execute(unreadable).fetchall():
            raise UserError(f"{records.where(job, RecDataset, 'rating', rating)} is not a number.")
    weights.read(db, partial(records.where, job, RecDataset, "weight"))
    time, notes = _read_times(job)
    kept = "true" if data.min_rating is None else f"{RATING} >= {data.min_rating!r}"
    db.execute(PAIRS.format(time=time, rows=f"raw WHERE {kept}"))
    db.execute(f'CREATE TABLE low AS SELECT "user", item FROM raw WHERE NOT ({kept})')
    below = count(db, "SELECT count(*) FROM low")
    if added:
        _add(db, added)
    _require_plausible(job)
    timed = bool(count(db, TIMED)) or data.by_time
    data = splitting.settled(job, timed)
    if data.by_time and count(db, "SELECT count(*) - count(time) FROM pairs"):
        raise UserError(f"data.split={data.split} needs the time of every interaction, and some of the data has none.")
    if job.splitting:
        splitting.split(job, data)
    elif data.by_time or data.split == "items":
        raise UserError(f"The data is split already, so data.split={data.split} cannot apply.")
    ordered = timed and (data.by_time if job.splitting else count(db, splitting.HELD_OUT_LATER))
    described = [features.load(job, f"{role}s", f'SELECT "{role}" AS name FROM pairs') for role in ("item", "user")]
    records.number(db, RecDataset, "pairs", extra="weight" + ", time" * timed)
    rows = count(db, "SELECT count(*) FROM raw") + (sum(added.sizes.values()) if added else 0)
    facts: Values = {"below_min_rating": below, "duplicates": rows - below - count(db, "SELECT count(*) FROM records")}
    facts |= {"settings": data, "skipped": notes, "timed": timed, "ordered": ordered, "weighting": weights.damp(db)}
    if data.min_rating is not None:
        facts["low_rated"] = count(db, ADD_LOW_RATED)
    more = [LOW_RATED] * (data.min_rating is not None)
    facts["features"], content = features.write(job, *described)
    return facts | records.write(job, RecDataset, more, content, idle=[] if ordered else ["time"])


def _read_times(job: Preparation) -> tuple[str, list[str]]:
    """Return an SQL expression for the time of a row of `raw`, and sentences for the summary.

    Times that no setting asks for are left out if they cannot be read.
    """
    db, data = job.db, job.settings.data
    if "time" not in db.table("raw").columns:
        return "NULL", []
    if missing := count(db, "SELECT count(*) FROM raw WHERE coalesce(time, '') = ''"):
        return "NULL", [f"The times are not used, as {missing:,} of the rows have none"]
    try:
        return times.read(db, data.date_order, partial(records.where, job, RecDataset, "time"))
    except UserError as error:
        if "time" in data.extra_columns or data.date_order:
            raise
        return "NULL", [f"The times are not used. {error}".rstrip(".")]


def _require_plausible(job: Preparation) -> None:
    """Refuse interactions whose columns cannot be what they were taken for."""
    db, data, added = job.db, job.settings.data, job.added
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
    if data.min_rating is not None and count(db, f"SELECT min({RATING}) > 1e6 FROM raw"):
        raise UserError("Every rating is over a million. If that column is a time, set data.rating_column.")


def _add(db: DuckDBPyConnection, earlier: Dataset) -> None:
    """Join an earlier dataset's interactions to the new ones."""
    records.add(db, earlier, "pairs")
    db.execute(PAIRS.format(time="time", rows="pairs"))
    if low_rated := cast(RecDataset, earlier).low_rated():
        earlier.named(db, low_rated).insert_into("low")
