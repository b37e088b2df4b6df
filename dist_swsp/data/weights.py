"""Reads each record's weight, such as a count of plays or a confidence, and damps it."""

from collections.abc import Callable

from duckdb import DuckDBPyConnection

from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count
from dist_swsp.data.dataset import Weighting

NUMBER = "TRY_CAST(replace(weight, ',', '.') AS DOUBLE)"
THOUSANDS = r"[1-9]\d{0,2},\d{3}"
BAD = f"SELECT min(weight) FROM raw WHERE weight != '' AND NOT coalesce({NUMBER} BETWEEN 0 AND 1e30, false)"
UNCLEAR = f"""
SELECT min(weight) FROM raw WHERE regexp_full_match(weight, '{THOUSANDS}')
AND NOT EXISTS (FROM raw WHERE contains(weight, ',') AND NOT regexp_full_match(weight, '{THOUSANDS}'))
"""


def read(db: DuckDBPyConnection, where: Callable[[str], str]) -> None:
    """Turn the column `weight` of the table `raw` into numbers. `where` names a row that has some weight."""
    if "weight" not in db.table("raw").columns:
        db.execute("ALTER TABLE raw ADD COLUMN weight DOUBLE")
        return
    for query, problem in (BAD, "is not a number of 0 or more"), (UNCLEAR, "has a comma that may mark thousands"):
        if (weight := count(db, query)) is not None:
            raise UserError(f"{where(str(weight))} {problem}. To train without weights, set data.weight_column=0.")
    db.execute(f"ALTER TABLE raw ALTER weight TYPE DOUBLE USING {NUMBER}")


def damp(db: DuckDBPyConnection) -> Weighting | None:
    """Damp the weights in the table `records`, where a missing one is the median. If all are equal, drop them."""
    train = "FROM records WHERE split = 0"
    if not count(db, f"SELECT min(weight) < max(weight) {train}"):
        db.execute("ALTER TABLE records DROP weight")
        return None
    median = count(db, f"SELECT quantile_disc(weight, 0.5) {train} AND weight > 0")
    damped = f"ln(1 + coalesce(weight / {median!r}::DOUBLE, 1))"
    mean, least, most = db.execute(f"SELECT favg({damped}), min(weight), max(weight) {train}").fetchall()[0]
    weighting = Weighting(median=median, mean=float(f"{mean:.6g}"), least=least, most=most)
    db.execute(f"ALTER TABLE records ALTER weight TYPE FLOAT USING {damped} / {weighting.mean!r}::DOUBLE")
    return weighting
