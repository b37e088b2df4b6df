"""The SQL that makes a graph's vocabularies and records from the table `raw`. Splits are numbered as in SPLITS."""

from duckdb import DuckDBPyConnection

from dist_swsp.data.queries import VOCABULARY, count
from dist_swsp.settings import Settings

ENTITY_NAMES = "SELECT head AS name, split FROM raw UNION ALL SELECT tail, split FROM raw"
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
HOLD_OUT = """
UPDATE records SET split = CASE WHEN pair < $share * 2 ** 64 THEN 1 ELSE 2 END
WHERE pair < $share * 2 ** 64 OR pair >= (1 - $share) * 2 ** 64
"""
# Each entity and relation that train lost gets one of its pairs back.
RETURN_TO_TRAIN = """
UPDATE records SET split = 0 WHERE split > 0 AND pair IN (
    SELECT min(pair) FROM (SELECT unnest([head, tail]) AS entity, split, pair FROM records)
    GROUP BY entity HAVING min(split) > 0
    UNION SELECT min(pair) FROM records GROUP BY relation HAVING min(split) > 0
)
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


def build(db: DuckDBPyConnection, settings: Settings, split: bool) -> dict[str, int]:
    """Returns what it left out, besides repeats."""
    db.execute(VOCABULARY.format(table="entities", names=ENTITY_NAMES))
    db.execute(VOCABULARY.format(table="relations", names=RELATION_NAMES))
    db.execute(RECORDS, {"splitting": split, "seed": settings.seed})
    db.execute("DROP TABLE raw")
    if split:
        share = min(settings.data.holdout, settings.data.holdout_limit / count(db, "SELECT count(*) FROM records"))
        db.execute(HOLD_OUT, {"share": share})
        db.execute(RETURN_TO_TRAIN)
    return {}
