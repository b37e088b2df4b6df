"""Prepares a graph: reads its triples, gives its entities types, and splits it by pairs of entities."""

import re
from dataclasses import replace
from functools import partial
from itertools import chain

from duckdb import DuckDBPyConnection

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError, suggest
from dist_swsp.data import records, weights
from dist_swsp.data.database import count
from dist_swsp.data.features import preparing as features
from dist_swsp.data.preparation import Preparation
from dist_swsp.data.reading import rdf
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.tasks.graph import entity_types, shape, supplied
from dist_swsp.tasks.graph.dataset import PAIR, SUPPLIED, GraphDataset
from dist_swsp.tasks.graph.synthetic import Generated

# A random number shared by all edges between two entities, in either direction.
PAIR_DRAW = "md5_number_lower(concat_ws('\t', {seed}, least(head, tail), greatest(head, tail)))"
CHOSEN = """
CREATE TABLE chosen AS SELECT id AS relation FROM relations WHERE coalesce(list_contains($names::TEXT[], name), true)
"""
MEASURED = "records SEMI JOIN chosen USING (relation)"
HOLD_OUT = f"""
UPDATE records SET split = CASE WHEN pair < $share * 2 ** 64 THEN 1 ELSE 2 END
WHERE pair IN (SELECT pair FROM {MEASURED} WHERE pair < $share * 2 ** 64 OR pair >= (1 - $share) * 2 ** 64)
"""
# Each entity and relation that train lost gets one of its pairs back.
RETURN_TO_TRAIN = """
UPDATE records SET split = 0 WHERE split > 0 AND pair IN (
    SELECT min(pair) FROM (SELECT unnest([head, tail]) AS entity, split, pair FROM records)
    GROUP BY entity HAVING min(split) > 0
    UNION SELECT min(pair) FROM records GROUP BY relation HAVING min(split) > 0
);
"""
PREFIXED = """
SELECT bool_and(name LIKE '_%::%') AND count(DISTINCT split_part(name, '::', 1)) BETWEEN 2 AND 100 FROM entities
"""
LINKED_AGAIN = f"""
SELECT coalesce(sum(links), 0)
FROM (SELECT count(*) AS links FROM records WHERE split = 0 GROUP BY {PAIR}) WHERE links > 1
"""
ONLY_RELATION = "linked_to"  # of an edge list
ID_SPACE = re.compile(r"_ID\((.+)\)$", re.IGNORECASE)  # in Neo4j's titles, such as :START_ID(Person)
HEADS_AND_TAILS = "SELECT count(*) FROM (SELECT head FROM raw INTERSECT SELECT tail FROM raw)"


def graph_columns(settings: DataSettings) -> Columns:
    """Return the columns that a table of triples needs under these settings."""
    others = {"rec": ("user", "item"), "text": ("text", "label")}
    names, extras = tuple(GraphDataset.columns), tuple(role for role in settings.extra_columns if role != "time")
    wanted = Columns(names, extras, settings, lists=SUPPLIED, others=others, training=True, only_relation=ONLY_RELATION)
    return replace(wanted, if_present=settings.if_present("weight"))


def prepare(job: Preparation) -> Values:
    """Write the vocabularies and the shards of a graph, and return the facts about it."""
    db, data, wanted = job.db, job.settings.data, graph_columns(job.settings.data)
    records.load(job, GraphDataset, wanted, reused="relation")
    first = job.sources["train"][0]
    if tables := [file for files in job.sources.values() for file in files if isinstance(file, RecordFile)]:
        _require_graph(db, tables)
        first.notes += [f"{note}." for note in rdf.blank_node_notes([file.path for file in tables], data)]
    weights.read(db, partial(records.where, job, GraphDataset, "weight"))
    if data.type_columns and data.type_separator:
        entity_types.qualify(db, data.type_separator)
    if job.added:
        records.add(db, job.added, "raw")
        if data.type_columns and job.added.settings.typed:
            entity_types.type_added(db, job.added)
    db.execute(f"CREATE VIEW mentions AS {_mentions(db)}")
    described = features.load(job, "entities", "FROM mentions")
    draw = PAIR_DRAW.format(seed=job.settings.seed) if job.splitting else "NULL"
    records.number(db, GraphDataset, "raw", {"entities": "FROM mentions"}, f"{draw} AS pair, max(weight) AS weight")
    _choose_relations(db, data.relations)
    facts: Values = {"types": entity_types.type_entities(db, data)} if data.typed else {}
    if job.splitting:
        share = min(data.holdout, data.holdout_limit / count(db, f"SELECT count(*) FROM {MEASURED}"))
        db.execute(HOLD_OUT, {"share": share})
        if job.earlier:
            db.register("earlier", job.earlier.records(db))
            db.execute(f"UPDATE records SET split = 0 WHERE split > 0 AND pair IN (SELECT {draw} FROM earlier)")
        db.execute(RETURN_TO_TRAIN + entity_types.RETURN_TO_TRAIN * data.typed)
    if data.typed:
        db.execute(entity_types.RELATIONS)
    if literals := sum(file.literals for files in job.sources.values() for file in files):
        keep = "" if data.literals else ". data.literals=true keeps the literals"
        facts["skipped"] = [f"Triples left out for a literal or a triple term: {literals:,}{keep}"]
    facts["weighting"] = weights.damp(db)
    facts["features"], content = features.write(job, described)
    written = records.write(job, GraphDataset, extra=chain(supplied.write(db, job.folder, facts), content))
    return (
        written
        | facts
        | {
            "generated": isinstance(first, Generated),
            "prefixed": not data.typed and count(db, PREFIXED),
            "linked_again": count(db, LINKED_AGAIN),
            "duplicates": count(db, "SELECT count(*) FROM raw") - sum(written["splits"].values()),
            "measured": records.count_by_split(db, MEASURED),
        }
    )


def _require_graph(db: DuckDBPyConnection, files: list[RecordFile]) -> None:
    """Refuse files of which only some have relations, and columns that were guessed and give an implausible graph.

    Ids that two of Neo4j's id spaces share are only pointed out.
    """
    files = [file for file in files if file.example]
    kinds = {"relation" in file.places: file.path for file in files}
    if len(kinds) > 1:
        raise UserError(f"{kinds[True]} has a column of relations, but {kinds[False]} has none. Give both one layout.")
    if files and files[0].by_order:
        shape.require_plausible(db, files[0])
    for file in files[:1]:
        head, _, tail, *_ = file.titles or ("", "", "")
        spaces = {found[1] for title in (head, tail) if (found := ID_SPACE.search(title))}
        if len(spaces) > 1 and (shared := count(db, HEADS_AND_TAILS)):
            file.notes.append(
                f"Ids that are in both {head!r} and {tail!r}, and name one entity each: {shared:,}. "
                "If each id space has entities of its own, give its ids a prefix."
            )


def _mentions(db: DuckDBPyConnection) -> str:
    """Return a query for each use of an entity's name, with its split and the type that its row gives it."""
    columns, parts = db.table("raw").columns, []
    for side, negatives in zip(("head", "tail"), SUPPLIED, strict=True):
        kind = f"{side}_type" if f"{side}_type" in columns else "NULL"
        for name in [side] + [f"unnest({negatives})"] * (negatives in columns):
            parts.append(f"SELECT {name} AS name, {kind} AS type, split FROM raw")
    return " UNION ALL ".join(parts)


def _choose_relations(db: DuckDBPyConnection, chosen: list[str] | None) -> None:
    """Make the table `chosen`, of the relations that are held out and measured."""
    db.execute(CHOSEN, {"names": chosen})
    for name in chosen or []:
        if not count(db, "SELECT count(*) FROM relations WHERE name = ?", [name]):
            known = [row[0] for row in db.execute("SELECT name FROM relations").fetchall()]
            raise UserError(f"{name!r} in data.relations is not among the relations.{suggest(name, known)}")
