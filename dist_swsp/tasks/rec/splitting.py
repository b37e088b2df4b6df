"""Splits the table `pairs` of interactions into train, valid and test."""

from duckdb import DuckDBPyConnection

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count
from dist_swsp.data.preparation import Preparation

VALID, TEST = 0.1, 0.2  # shares of the interactions

# A pair's own hash decides, so it stays in its split as the data grows. Train gets back one of each user that it lost.
STABLE = f"""
CREATE OR REPLACE TABLE pairs AS
SELECT CASE WHEN draw >= {VALID + TEST:g} OR draw = max(draw) OVER (PARTITION BY "user") THEN 0
            WHEN draw >= {TEST} THEN 1 ELSE 2 END AS split, * EXCLUDE draw
FROM (SELECT * EXCLUDE split, md5_number_lower(concat_ws('\t', $seed, "user", item)) / 2 ** 64 AS draw FROM pairs)
"""
# Whole items are held out, each by its own hash.
ITEMS = f"""
CREATE OR REPLACE TABLE pairs AS
SELECT CASE WHEN draw >= {VALID + TEST:g} THEN 0 WHEN draw >= {TEST} THEN 1 ELSE 2 END AS split, * EXCLUDE draw
FROM (SELECT * EXCLUDE split, md5_number_lower(concat_ws('\t', $seed, item)) / 2 ** 64 AS draw FROM pairs)
"""
KEEP_EARLIER_ITEMS = "UPDATE pairs SET split = 0 WHERE item IN (SELECT item FROM earlier)"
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
SPLIT = """
CREATE OR REPLACE TABLE pairs AS
SELECT CASE WHEN place <= {test} THEN 2
            WHEN place <= least({held_out}, size - 1) THEN 1 ELSE 0 END AS split,
       * EXCLUDE size
FROM (SELECT * EXCLUDE split, count(*) OVER ({within}) AS size,
             row_number() OVER ({within} ORDER BY {order} md5(concat_ws('\t', $seed, "user", item))) AS place
      FROM pairs)
"""
# Whether nearly all of the held-out interactions come after their users' last in train.
HELD_OUT_LATER = """
SELECT coalesce(avg((time >= last)::INT) >= 0.9, true)
FROM pairs JOIN (SELECT "user", max(time) AS last FROM pairs WHERE split = 0 GROUP BY ALL) USING ("user")
WHERE split > 0
"""


def settled(job: Preparation, timed: bool) -> DataSettings:
    """Return the settings with the kind of split: the one asked for, or a warm start's, or else the default."""
    data, earlier = job.settings.data, job.earlier and job.earlier.dataset.settings.split
    kind = data.split or earlier or ("user_time" if timed else "stable")
    if job.splitting:
        return data.model_copy(update={"split": kind})
    return data.model_copy(update={"split": None}) if earlier and data.split == earlier else data  # it was inherited


def split(job: Preparation, data: DataSettings) -> None:
    """Give each pair its split. What a warm start's weights have seen stays in train."""
    query = SPLIT.format(
        within="" if data.split == "time" else 'PARTITION BY "user"',
        order="time DESC," * data.by_time,
        test="least(1, size - 1)" if data.split == "last" else f"round({TEST} * size)",
        held_out="2" if data.split == "last" else f"round({VALID + TEST:g} * size)",
    )
    job.db.execute({"stable": STABLE, "items": ITEMS}.get(str(data.split), query), {"seed": job.settings.seed})
    if job.earlier:
        job.db.register("earlier", job.earlier.records(job.db))
        _keep_earlier(job.db, data)
    if not count(job.db, "SELECT count(*) FROM pairs WHERE split = 0"):
        raise UserError(f"data.split={data.split} leaves nothing to train on. The data is too small for it.")


def _keep_earlier(db: DuckDBPyConnection, data: DataSettings) -> None:
    """Give back to train what a warm start's weights have seen, without breaking the order of a split by time."""
    kind = data.split
    if not data.by_time:
        db.execute(KEEP_EARLIER_ITEMS if kind == "items" else KEEP_EARLIER)
        return
    planned = count(db, HELD_OUT)
    db.execute(KEEP_UNTIL_EARLIER.format(within="0" if kind == "time" else '"user"'))
    if 2 * count(db, HELD_OUT) < planned:
        raise UserError(
            f"The earlier model was trained on interactions later than most that data.split={kind} would hold out. "
            f"Train without a warm start, or start from a run that has data.split={kind} too."
        )
