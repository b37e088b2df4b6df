"""Gives each entity its types, and each relation the types of its heads and tails in train."""

from duckdb import DuckDBPyConnection

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.database import parquet
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.tasks.graph.dataset import SUPPLIED

MAX_TYPES = 4096

PREFIXES = "SELECT name, split_part(name, $mark, 1) AS type FROM entities WHERE strpos(name, $mark) > 1"
NUMBER_WITH_TWO_TYPES = r"""
SELECT name, min(type), max(type) FROM given WHERE regexp_full_match(name, '\d+')
GROUP BY name HAVING count(*) > 1 LIMIT 1
"""
UNTYPED = """
SELECT min(name), count(*) FROM (SELECT DISTINCT name FROM mentions) ANTI JOIN given USING (name) HAVING count(*)
"""
LISTED = "SELECT name, unnest(string_split(type, '|')) AS type FROM given"
COUNTS = "SELECT type, count(*) FROM given SEMI JOIN entities USING (name) GROUP BY 1 ORDER BY 1"
# An entity that has only features may have no type.
ENTITIES = """
CREATE OR REPLACE TABLE entities AS SELECT entities.*, type, types FROM entities
LEFT JOIN (SELECT name, min(type) AS type, list(type ORDER BY type) AS types FROM given GROUP BY name) USING (name);
CREATE TABLE entity_types AS SELECT id, given.type FROM entities JOIN given USING (name);
CREATE VIEW typed AS SELECT split, pair, relation, h.type AS head_type, t.type AS tail_type
FROM records JOIN entity_types h ON h.id = head JOIN entity_types t ON t.id = tail
"""
# Each type that a relation lost from train, at either end, gets one of its pairs back.
RETURN_TO_TRAIN = """
UPDATE records SET split = 0 WHERE split > 0 AND pair IN (
    SELECT min(pair) FROM typed GROUP BY GROUPING SETS ((relation, head_type), (relation, tail_type))
    HAVING min(split) > 0
)
"""
RELATIONS = """
CREATE OR REPLACE TABLE relations AS SELECT relations.*, head_types, tail_types FROM relations LEFT JOIN (
    SELECT relation, list_sort(list(DISTINCT head_type)) AS head_types,
           list_sort(list(DISTINCT tail_type)) AS tail_types
    FROM (SELECT DISTINCT relation, head_type, tail_type FROM typed WHERE split = 0) GROUP BY relation
) ON relation = id
"""


def qualify(db: DuckDBPyConnection, mark: str) -> None:
    """Put each name's type in front of it, for graphs whose types number their entities apart."""
    for side, negatives in zip(("head", "tail"), SUPPLIED, strict=True):
        db.execute(f"UPDATE raw SET {side} = {side}_type || $mark || {side}", {"mark": mark})
        if negatives in db.table("raw").columns:
            named = f"list_transform({negatives}, lambda name: {side}_type || $mark || name)"
            db.execute(f"UPDATE raw SET {negatives} = {named} WHERE {negatives} IS NOT NULL", {"mark": mark})


def type_added(db: DuckDBPyConnection, added: Dataset) -> None:
    """Give the triples that came from an earlier dataset the types that they had there."""
    parquet(db, added.path / "entities.parquet").create("earlier_types")
    for side in "head", "tail":
        db.execute(f"UPDATE raw SET {side}_type = type FROM earlier_types WHERE {side}_type IS NULL AND name = {side}")


def type_entities(db: DuckDBPyConnection, settings: DataSettings) -> dict[str, int]:
    """Add each entity's types to the table `entities`, and return the number of entities of each type."""
    source = _fill_given(db, settings)
    for name, first, second in db.execute(NUMBER_WITH_TWO_TYPES).fetchall() if settings.type_columns else ():
        raise UserError(
            f"{name!r} has the types {first!r} and {second!r} in {source}. If it is one entity, list its types in a "
            "file for data.types. If those are two entities, add data.type_separator=::"
        )
    for name, count in db.execute(UNTYPED).fetchall():
        raise UserError(f"{count:,} of the entities, such as {name!r}, get no type from {source}.")
    db.execute(ENTITIES)
    if db.execute("SELECT bool_and(coalesce(len(types) = 1, false)) FROM entities").fetchall()[0][0]:
        db.execute("ALTER TABLE entities DROP types")
    counts = dict(db.execute(COUNTS).fetchmany(MAX_TYPES + 1))
    if len(counts) > MAX_TYPES:
        raise UserError(f"{source} gives more than {MAX_TYPES:,} types, such as {next(iter(counts))!r}.")
    return counts


def _fill_given(db: DuckDBPyConnection, settings: DataSettings) -> str:
    """Make the table of distinct names and types, and say where they are from."""
    if settings.type_columns:
        db.execute("CREATE TABLE given AS SELECT DISTINCT name, type FROM mentions WHERE type IS NOT NULL")
        return "data.type_columns"
    if not settings.types:
        db.execute(f"CREATE TABLE given AS {PREFIXES}", {"mark": settings.type_separator})
        return f"data.type_separator={settings.type_separator}"
    advice = "A file of types needs just two, or a header with the titles entity and type."
    wanted = Columns(("entity", "type"), (), DataSettings.model_validate({"encoding": settings.encoding}), advice)
    db.execute("CREATE TABLE given (name TEXT, type TEXT)")
    for block in (file := RecordFile(Location.of_file(settings.types), wanted)):
        db.from_arrow(block).insert_into("given")
    db.execute(
        f"CREATE OR REPLACE TABLE given AS SELECT DISTINCT name, trim(type) AS type FROM ({LISTED}) WHERE type != ''"
    )
    return str(file.path)
