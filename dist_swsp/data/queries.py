"""SQL that every task's preparation uses."""

from duckdb import DuckDBPyConnection

MEMORY = "2GiB"

# Ids depend only on the names and on which of them train has.
VOCABULARY = """
CREATE TABLE {table} AS
SELECT (row_number() OVER (ORDER BY unseen, name) - 1)::INTEGER AS id, name, unseen
FROM (SELECT name, min(split) > 0 AS unseen FROM ({names}) GROUP BY name)
"""


def count(db: DuckDBPyConnection, query: str, parameters: object = None) -> int:
    return db.execute(query, parameters).fetchall()[0][0]
