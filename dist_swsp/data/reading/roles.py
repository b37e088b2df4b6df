"""Lists the titles that a header may give each role, and finds a role's column by them."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Titles(NamedTuple):
    """Holds the titles of one role, each a word with an ending. Earlier endings win, and then earlier words.

    A word of one letter counts with the ending `id`, and on its own only if no other title fits.
    """

    words: str
    endings: Sequence[str] = ("(id|name|type|label|entity|node)?",)


NODE = ("(id|name|label|entity|node)?",)  # never `type`, as head_type is another column
ID_FIRST = "id", "(id|name)?"  # a user is rather a column of ids than of names
ROLES = {
    "head": Titles("head subject source src from lhs entity1 node1 subj h s", NODE),
    "relation": Titles("relation predicate relationship rel property interaction edge type label r p"),
    "tail": Titles("tail object target dst destination to rhs entity2 node2 obj t o", NODE),
    "user": Titles(
        "user customer client member reviewer visitor account reader listener player buyer session u", ID_FIRST
    ),
    "item": Titles(
        "item movie product book song track article asin isbn sku game video film business artist title i", ID_FIRST
    ),
    "text": Titles(
        "text sentence content review body message comment question query tweet description title "
        "features vector embedding"
    ),
    "label": Titles("label labels class category tag tags target topic sentiment intent"),
    "document": Titles("document doc passage answer article"),
    "entity": Titles("entity node id name", ID_FIRST),
    "type": Titles("type kind entitytype nodetype category class label"),
    "rating": Titles("rating stars score overall"),
    "time": Titles("timestamp time datetime date unixtime unixreviewtime createdat ts"),
    "split": Titles("split fold subset", ("(id|name|type|label)?",)),
}


def find_title(cells: Sequence[str], role: str) -> int | None:
    """Return the column with the likeliest title for a role, or None if there is none or there are two."""
    titles, plain = ROLES.get(role, Titles(role)), list(map(_plain, cells))
    words = titles.words.split()
    patterns = [word + ending for ending in titles.endings for word in words if len(word) > 1 or ending == "id"]
    letters = "|".join(word for word in words if len(word) == 1)
    for pattern in filter(None, [*patterns, letters]):
        if places := [place for place, cell in enumerate(plain) if re.fullmatch(pattern, cell)]:
            return places[0] if len(places) == 1 else None
    return None


def _plain(title: str) -> str:
    """Reduce a title to its lower-case letters and digits. `Head_ID` and RecBole's `head_id:token` give `headid`."""
    return re.sub(r":(token|float)$|[\W_]", "", title.lower())
