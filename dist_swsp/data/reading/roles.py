"""Lists the titles that a header may give each role, and finds a role's column by them."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Titles(NamedTuple):
    """Holds some titles, each a word with an ending. Earlier words win, and then earlier endings.

    A word of one letter takes no ending.
    """

    words: str
    endings: Sequence[str] = ("(id|name|type|label|entity|node)?",)

    def patterns(self) -> list[str]:
        """Return a regular expression for each title, the likeliest first."""
        return [word + ending * (len(word) > 1) for word in self.words.split() for ending in self.endings]


EXACT, ID, NAME = ("",), ("id",), ("(id|name)?",)
NODE = "(id|curie|uri|iri|nodeid)?", "(name|label|entity|node)"  # never `type`, as head_type is another column
EDGE = "(id|curie|uri|iri)?", "(name|type|label|entity|node)"
USERS = "user customer client member reviewer visitor reader listener player buyer"
ITEMS = "item movie product book song track article asin parentasin isbn sku game video film business anime recipe"
MOMENTS = "(event|order|invoice|purchase|review|transaction)(time|date|timestamp) position"

# Each role's groups of titles, the likeliest first. Titles are compared as `_plain` writes them.
ROLES = {
    "head": [Titles("head subject subj source src from lhs entity1 node1 start xindex h s", NODE)],
    "relation": [
        Titles("neo4jtype relation predicate relationship rel pred property interaction metaedge edge type", EDGE),
        Titles("label r p kind", EDGE),
    ],
    "tail": [Titles("tail object obj target dst destination to rhs entity2 node2 end yindex tgt dest t o", NODE)],
    "user": [
        Titles("user", ("id", "")),
        Titles(USERS, ID),  # a user is rather a column of ids than of names
        Titles("uid", EXACT),
        Titles(USERS, NAME),
        Titles("account session", ID),
        Titles("account session u", NAME),
    ],
    "item": [
        Titles("item", ("id", "")),
        Titles(ITEMS, ID),
        Titles("iid stockcode", EXACT),
        Titles(ITEMS, NAME),
        Titles("artist title", ID),
        Titles("artist title i", NAME),
    ],
    "text": [
        Titles(
            "text fulltext sentence content review body message comment question query tweet description title "
            "features vector embedding utterance headline abstract phrase",
            ("", "(text|body|content)", "name"),  # never `id`
        )
    ],
    "label": [
        Titles("label labels class category tag tags target topic sentiment intent"),
        Titles("labeltext categories classes topics genre genres emotion classindex .+sentiment", EXACT),
    ],
    "document": [Titles("document doc passage answer article", ("", "(text|body|content)", "(id|name)"))],
    "entity": [Titles("entity node id name", ID), Titles("entity node id name", NAME)],
    "type": [Titles("type neo4jtype kind entitytype nodetype category class label")],
    "rating": [
        Titles("rating stars score overall"),
        Titles("(book|movie|user|star)rating label (is)?liked? (is)?click(ed)? feedback votedup", EXACT),
        Titles("(is)?recommended (is)?relevant target truth sign vote thumbsup preference value", EXACT),
    ],
    "time": [Titles("timestamp time datetime date unixtime unixreviewtime createdat ts"), Titles(MOMENTS, EXACT)],
    "split": [Titles("split fold subset", ("(id|name|type|label)?",))],
    "weight": [Titles(".*weights? value .*score confidence probability strength count distance cost w", EXACT)],
    # Those of an edge's numbers that say how much it counts, which a distance or a rating does not.
    "amount": [
        Titles("(edge|sample)?weights? confidence (play|listen|view|click)?counts? plays listens strength", EXACT)
    ],
    # Columns that say whether a row holds. One of the last kind does so only if its values are such as 1 and 0.
    "negated": [Titles("(is)?(negated|negation|negative|false|disliked?)", EXACT)],
    "truth": [Titles("(ground)?truth(value)? (is)?true sign", EXACT)],
    "perhaps truth": [Titles("label class (is)?(valid|correct|positive|fact) polarity exists holds gold y", EXACT)],
    # Columns of words, of which some deny the row, as `NOT` and `dislike` do.
    "qualifier": [Titles("qualifier", EXACT)],
    "action": [Titles("action event interaction behaviou?r reaction thumbs?", ("(type|name)?",))],
}

# Titles that go together. If a header has a family's head and tail, then its titles come before those of ROLES.
# So `source` beside `subj` and `obj` is not the head, and `predicate` beside `subject` wins over `relation`.
FAMILIES = [
    {"head": head, "relation": relation, "tail": tail}
    for head, relation, tail in map(
        str.split,
        [
            *("startid neo4jtype endid", "head relation tail", "subject predicate object", "subj rel obj"),
            *("sub rel obj", "source relation target", "s p o", "h r t", "src relation dst", "from relation to"),
        ],
    )
]

DIRECTIONS = {"", "directed", "undirected", "mixed", "mutual"}  # Gephi's `Type`, which gives way to its `Label`


def find_title(cells: Sequence[str], role: str) -> int | None:
    """Return the column with the likeliest title for a role, or None if there is none or there are two."""
    plain = list(map(_plain, cells))

    def matching(titles: Titles) -> list[int]:
        found = ([i for i, cell in enumerate(plain) if re.fullmatch(pattern, cell)] for pattern in titles.patterns())
        return next(filter(None, found), [])

    families = [
        Titles(family[role], EDGE if role == "relation" else NODE)
        for family in FAMILIES
        if role in family and all(matching(Titles(family[end], NODE)) for end in ("head", "tail"))
    ]
    places = next(filter(None, map(matching, [*families[:1], *ROLES.get(role, [Titles(role)])])), [])
    return places[0] if len(places) == 1 else None


def has_role(title: str, *roles: str) -> bool:
    """Tell whether a title is one of those of any of the roles."""
    return any(find_title([title], role) is not None for role in roles)


def is_index(title: str) -> bool:
    """Tell whether a title is one that pandas or R gives to a column of row numbers."""
    return bool(re.fullmatch(r"(Unnamed: 0(\.\d+)?)?", title))


def is_numbered(titles: Sequence[str]) -> bool:
    """Tell whether the titles only count the columns, as pandas does if they have no names."""
    numbers = [title for title in titles if not is_index(title)]
    return len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]


def _plain(title: str) -> str:
    """Reduce a title to its lower-case letters and digits. `Head_ID` and RecBole's `head_id:token` give `headid`.

    Of a title of Neo4j only the kind of field counts, so `person:START_ID(Person)` gives `startid`.
    """
    if field := re.fullmatch(r".*:(start_id|end_id|type)(\(.*\))?", title.lower()):
        title = field[1].replace("type", "neo4jtype")
    return re.sub(r":(token|float|double|int|string|boolean)$|[\W_]", "", title.lower())
