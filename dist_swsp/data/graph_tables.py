"""The SQL that makes a graph's vocabularies and records from the table `raw`. Splits are numbered as in SPLITS."""

from typing import Any

from duckdb import DuckDBPyConnection

from dist_swsp.data import type_tables
from dist_swsp.data.adding import add_records
from dist_swsp.data.dataset import SPLITS, SUPPLIED, Dataset
from dist_swsp.data.queries import VOCABULARY, count
from dist_swsp.errors import UserError, suggest
from dist_swsp.settings import Settings

RELATION_NAMES = "SELECT relation AS name, split FROM raw"

# `pair` is a random number shared by all edges between two entities, in either direction.
RECORDS = """
CREATE TABLE records AS
SELECT DISTINCT raw.split, h.id AS head, r.id AS relation, t.id AS tail,
       CASE WHEN $splitting THEN md5_number_lower(concat_ws('\t', $seed, least(head, tail), greatest(head, tail))) END
           AS pair
FROM raw JOIN entities h ON h.name = raw.head JOIN relations r ON r.name = raw.relation
         JOIN entities t ON t.name = raw.tail
"""
CHOSEN = """
CREATE TABLE chosen AS SELECT id AS relation FROM relations WHERE coalesce(list_contains($names::TEXT[], name), true)
"""
HOLD_OUT = """
UPDATE records SET split = CASE WHEN pair < $share * 2 ** 64 THEN 1 ELSE 2 END
WHERE pair IN (SELECT pair FROM records SEMI JOIN chosen USING (relation)
               WHERE pair < $share * 2 ** 64 OR pair >= (1 - $share) * 2 ** 64)
"""
KEEP_EARLIER = """
UPDATE records SET split = 0 WHERE split > 0 AND pair IN (
    SELECT md5_number_lower(concat_ws('\t', $seed, least(head, tail), greatest(head, tail))) FROM earlier
)
"""
# Each entity and relation that train lost gets one of its pairs back.
RETURN_TO_TRAIN = """
UPDATE records SET split = 0 WHERE split > 0 AND pair IN (
    SELECT min(pair) FROM (SELECT unnest([head, tail]) AS entity, split, pair FROM records)
    GROUP BY entity HAVING min(split) > 0
    UNION SELECT min(pair) FROM records GROUP BY relation HAVING min(split) > 0
);
"""
WITH_UNSEEN = """
SELECT count(*) FROM records WHERE split = $split AND (greatest(head, tail) >= $entities OR relation >= $relations)
"""

# A first row may be a header if it shares no name with the others, although relations are mostly used again.
TOUCHING = """
SELECT count(*) FROM raw
WHERE (relation = $relation OR head IN ($head, $tail) OR tail IN ($head, $tail))
      AND (head, relation, tail) != ($head, $relation, $tail)
"""
REUSED = "SELECT count(*) > 2 * count(DISTINCT relation) FROM raw"

RELATION_LAST = """
SELECT approx_count_distinct(relation) > greatest(50, 3 * approx_count_distinct(tail)) FROM raw
"""
# Users, items and ratings: the third column has a few numbers, and each of the others far more names.
RATINGS = """
SELECT bool_and(TRY_CAST(replace(tail, ',', '.') AS DOUBLE) IS NOT NULL)
       AND least(approx_count_distinct(head), approx_count_distinct(relation)) > 3 * approx_count_distinct(tail)
FROM raw
"""
TAILS_APART = """
SELECT count(*) < (SELECT count(DISTINCT tail) FROM raw) / 10
FROM (SELECT DISTINCT tail FROM raw) tails SEMI JOIN raw ON raw.head = tails.tail
"""
MEASURED = "SELECT count(*) FROM records SEMI JOIN chosen USING (relation) WHERE split = ?"
PREFIXED = """
SELECT bool_and(name LIKE '_%::%') AND count(DISTINCT split_part(name, '::', 1)) BETWEEN 2 AND 100 FROM entities
"""


def build(db: DuckDBPyConnection, settings: Settings, split: bool, warm: bool, added: Dataset | None) -> dict[str, Any]:
    """Returns what dataset.json says of it. In a `warm` start, records of the view `earlier` stay in train."""
    data, about = settings.data, dict[str, Any]()
    if data.type_columns and data.type_separator:
        type_tables.qualify(db, data.type_separator)
    if added:
        add_records(db, added)
        if data.type_columns and added.settings.typed:
            type_tables.type_added(db, added)
    db.execute(f"CREATE VIEW mentions AS {_mentions(db)}")
    db.execute(VOCABULARY.format(table="entities", names="FROM mentions"))
    db.execute(VOCABULARY.format(table="relations", names=RELATION_NAMES))
    db.execute(RECORDS, {"splitting": split, "seed": settings.seed})
    _choose(db, data.relations)
    if data.typed:
        about["types"] = type_tables.type_entities(db, data)
    elif count(db, PREFIXED):
        about["prefixed"] = True
    if split:
        share = min(data.holdout, data.holdout_limit / count(db, MEASURED, [0]))
        db.execute(HOLD_OUT, {"share": share})
        if warm:
            db.execute(KEEP_EARLIER, {"seed": settings.seed})
        db.execute(RETURN_TO_TRAIN + type_tables.RETURN_TO_TRAIN * data.typed)
    if data.typed:
        db.execute(type_tables.RELATIONS)
    return about | {"measured": {name: count(db, MEASURED, [number]) for number, name in enumerate(SPLITS)}}


def _mentions(db: DuckDBPyConnection) -> str:
    """Each use of an entity's name, with its split and the type that its row gives it."""
    columns, parts = db.table("raw").columns, []
    for side, negatives in zip(("head", "tail"), SUPPLIED, strict=True):
        kind = f"{side}_type" if f"{side}_type" in columns else "NULL"
        for name in [side] + [f"unnest({negatives})"] * (negatives in columns):
            parts.append(f"SELECT {name} AS name, {kind} AS type, split FROM raw")
    return " UNION ALL ".join(parts)


def _choose(db: DuckDBPyConnection, chosen: list[str] | None) -> None:
    db.execute(CHOSEN, {"names": chosen})
    for name in chosen or []:
        if not count(db, "SELECT count(*) FROM relations WHERE name = ?", [name]):
            known = [row[0] for row in db.execute("SELECT name FROM relations").fetchall()]
            raise UserError(f"{name!r} in data.relations is not among the relations.{suggest(name, known)}")
