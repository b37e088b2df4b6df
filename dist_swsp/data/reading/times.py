"""Reads the column `time` of the table `raw`, which holds text, as numbers that sort in the order of time.

DuckDB's casts skip what they do not understand, such as `PM` or an offset. So a text is cast only after a pattern has
matched all of it.
"""

from collections.abc import Callable

from duckdb import DuckDBPyConnection

from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count

Where = Callable[[str], str]  # names a row that has this time, as the start of a message

EXAMPLE = "2026-03-31 14:05"
NUMBER = "TRY_CAST(time AS DOUBLE)"
# A Unix time from 1979 to 2096 shows by its size whether it is in seconds, or in milli-, micro- or nanoseconds.
UNIX_SECONDS = "CASE {} END".format(
    " ".join(
        f"WHEN {NUMBER} BETWEEN 3e{8 + digits} AND 4e{9 + digits} THEN {NUMBER} / 1e{digits}" for digits in (0, 3, 6, 9)
    )
)
YEAR_LAST_NUMBER = r"^([0-3]?\d)([0-3]\d)((?:19|20)\d\d)$"  # 31032026, which does not sort as a number
ROUNDED = r"\d([.,]\d{1,5})?E\+\d+"  # 1.70999E+12, as a spreadsheet saves a long number
NUMBER_FACTS = f"""
SELECT count(number) = count(*) AND isfinite(max(number) - min(number)), min(number), max(number),
       bool_or(contains(time, '+'))
FROM (SELECT time, {NUMBER} AS number FROM raw)
"""

ISO_DATE, ISO_CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
# A column that is all in one of these forms needs only a cast, to the type beside it.
ISO_FORMS = {
    rf"{ISO_DATE}({ISO_CLOCK})?": "TIMESTAMP",
    rf"{ISO_DATE}[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-](0\d|1[0-4])(:?[0-5]\d)?)": "TIMESTAMPTZ",
}

WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
# Each replacement brings some way of writing a time, in lower case, closer to the one that PARTS matches.
REWRITES = {
    r"[\s\pZ]+": " ",
    rf"^{WEEKDAY}\.?,? ": "",
    r"^([a-z]+ \d\d?) (\d\d?:.*) (\d{4})$": r"\1 \3 \2",  # Mar 31 14:05:00 UTC 2026
    r"^(\d{4})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",  # 20260331T140500
    YEAR_LAST_NUMBER: r"\1/\2/\3",
    r" (\d\d?)\.(\d\d)\.(\d\d(?:\D|$))": r" \1:\2:\3",  # 14.05.00
    r" (\d\d?) ?([ap]\.?m\b)": r" \1:00 \2",  # 2 PM
}
FIELD = r"(?:\d{4}|\d\d?(?:st|nd|rd|th)?|[a-z]{3,9})"
PARTS = (
    rf"^({FIELD}[-/., ]+{FIELD}[-/., ]+{FIELD})\.?"
    r"(?:(?:,? (?:at |- )?|[t:_])([01]?\d|2[0-4]):([0-5]\d)(?::((?:[0-5]\d|60)(?:[.,]\d+)?))?(?: ?([ap])\.?m\b\.?)?)?"
    # An offset decides, and may be followed by the name of its zone, as in `+0100 CET` and `+01:00[Europe/Paris]`.
    r"(?: ?(?:utc|gmt)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?(?: \([a-z ]+\)|\[[\w/+-]+\]| [a-z]{1,4}t| utc)?"
    r"| ?([a-z][\w/+-]*))?$"
)
PART_NAMES = ["date", "hour", "minute", "second", "half", "sign", "offset_hours", "offset_minutes", "zone"]
SPLIT_INTO_PARTS = """
CREATE TABLE time_parts AS
SELECT time, number, date, zone,
       3600 * CASE WHEN half = '' THEN hours WHEN half = 'p' AND hours < 24 THEN hours % 12 + 12
                   WHEN hours <= 12 THEN hours % 12 END
           + 60 * ('0' || minute)::INT + ('0' || replace(second, ',', '.'))::DOUBLE AS clock,
       CASE WHEN sign != '' AND hour != ''
            THEN (sign || '60')::INT * (60 * offset_hours::INT + ('0' || offset_minutes)::INT) END AS utc_offset,
       date != '' AND (sign = '' OR hour != '') AS matched
FROM (SELECT *, ('0' || hour)::INT AS hours
      FROM (SELECT time, {number} AS number, unnest(regexp_extract({rewritten}, $parts, {names}))
            FROM (SELECT DISTINCT time FROM raw)))
"""

# The formats of a date whose fields are separated by spaces. These have one reading, whatever the column's order.
CLEAR_FORMATS = ["%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
ORDERS = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}
FIELD_PATTERNS = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?", "%b": "[a-z]+"}
DATE_FIELDS = r"""
SELECT date, min(time) AS time,
       regexp_replace(regexp_replace(date, '(\d)(?:st|nd|rd|th)', '\1', 'g'),
                      '(?:(sep)t)?[-/., ]+', '\1 ', 'g') AS fields
FROM time_parts WHERE matched GROUP BY date
"""

# Hours east of UTC. DuckDB knows zones such as Europe/Paris, but takes few abbreviations for what people mean by them.
AMERICAN_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
ZONES: dict[str, float] = {
    **AMERICAN_ZONES,
    **{"z": 0, "ut": 0, "utc": 0, "gmt": 0, "akst": -9, "akdt": -8, "hst": -10, "brt": -3},
    **{"wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "sast": 2},
    **{"ist": 5.5, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
JOIN_PARTS = """
CREATE TABLE times AS
SELECT p.time AS written, utc_offset IS NOT NULL OR zone != '' OR number IS NOT NULL AS zoned,
       CASE WHEN NOT matched THEN number
            WHEN zone LIKE '%/%' THEN epoch(timezone(region, {order} + to_microseconds((1e6 * clock)::BIGINT)))
            ELSE epoch({order}) + clock - coalesce(utc_offset, 3600 * hours_east, 0) END AS seconds
FROM time_parts p LEFT JOIN dates USING (date) LEFT JOIN zones USING (zone)
"""


def read(db: DuckDBPyConnection, date_order: str | None, where: Where) -> tuple[str, list[str]]:
    """Return an SQL expression for the time of a row of `raw`, and sentences for the summary about what was assumed.

    The order of day, month and year is `date_order`, or else the only one that fits the whole column.
    """
    for pattern, sql_type in ISO_FORMS.items():
        seconds = f"epoch(TRY_CAST(time AS {sql_type}))"
        if _all(db, f"CASE WHEN regexp_full_match(time, '{pattern}') THEN {seconds} IS NOT NULL END"):
            return seconds, []
    if number := _read_numbers(db, where):
        return number, []
    notes = _read_dates(db, date_order, where)
    return "(SELECT seconds FROM times WHERE written = time)", notes


def _read_numbers(db: DuckDBPyConnection, where: Where) -> str | None:
    """Return an SQL expression for the times if all of them are numbers that sort in the order of time."""
    all_numbers, least, most, exponents = db.execute(NUMBER_FACTS).fetchall()[0]
    if exponents and (rounded := _first(db, f"raw WHERE regexp_full_match(time, '{ROUNDED}')")):
        raise UserError(
            f"{where(rounded)} has lost its last digits, as happens when a spreadsheet saves a long number. "
            "Use the original file, or export it again with the times in full."
        )
    if not all_numbers:
        decimal_commas = _all(db, r"regexp_full_match(time, '\d{4,}(,\d+)?')")  # too far right to mark thousands
        return "replace(time, ',', '.')::DOUBLE" if decimal_commas else None
    if _all(db, f"regexp_matches(time, '{YEAR_LAST_NUMBER}')"):
        return None
    mixes_units = most > 50 * least and _all(db, f"{UNIX_SECONDS} IS NOT NULL")
    return UNIX_SECONDS if mixes_units else NUMBER


def _read_dates(db: DuckDBPyConnection, date_order: str | None, where: Where) -> list[str]:
    """Fill the table `times` with the Unix seconds of each distinct text. Return sentences about what was assumed."""
    rewritten = "lower(time)"
    for pattern, replacement in REWRITES.items():
        rewritten = f"regexp_replace({rewritten}, '{pattern}', '{replacement}', 'g')"
    db.execute(
        SPLIT_INTO_PARTS.format(number=UNIX_SECONDS, rewritten=f"trim({rewritten})", names=PART_NAMES), {"parts": PARTS}
    )
    clear = ["%y %b %d"] * (date_order == "ymd") + CLEAR_FORMATS
    readings = ", ".join(f"{_parsed(clear + formats)} AS {order}" for order, formats in ORDERS.items())
    db.execute(f"CREATE TABLE dates AS SELECT date, time, {readings} FROM ({DATE_FIELDS})")
    unreadable = f"""time_parts LEFT JOIN (SELECT * EXCLUDE time FROM dates) USING (date)
        WHERE number IS NULL AND (NOT matched OR clock IS NULL OR coalesce({", ".join(ORDERS)}) IS NULL)"""
    if (time := _first(db, f"{unreadable} AND NOT coalesce(isfinite({NUMBER}), false)")) is not None:
        raise UserError(f"{where(time)} is not a number or a date such as {EXAMPLE}.")
    if time := _first(db, unreadable):
        raise UserError(f"{where(time)} is a number among dates, and not a Unix time. Write it as in {EXAMPLE}.")
    _find_zones(db, where)
    db.execute(JOIN_PARTS.format(order=_choose_order(db, date_order, where)))
    local = _first(db, "(SELECT written AS time FROM times WHERE NOT zoned)")
    if local and count(db, "SELECT count(*) FROM times WHERE zoned"):
        return [
            f"{where(local)} has no UTC offset, though other times have one. Such times are taken to be in UTC. "
            f"If they are not, add their offsets, as in {EXAMPLE}+02:00"
        ]
    return []


def _parsed(formats: list[str]) -> str:
    """Return SQL that reads `fields` in the first format that fits. The patterns stop `%Y` from taking two digits."""
    readings = []
    for form in formats:
        pattern = " ".join(FIELD_PATTERNS[field] for field in form.split())
        spellings = [form, form.replace("%b", "%B")]
        readings.append(f"CASE WHEN regexp_full_match(fields, '{pattern}') THEN try_strptime(fields, {spellings}) END")
    return f"coalesce({', '.join(readings)})"


def _choose_order(db: DuckDBPyConnection, given: str | None, where: Where) -> str:
    """Return the order of day, month and year that all dates are read in, and refuse if that is in doubt."""
    misfits = {order: _first(db, f"dates WHERE {order} IS NULL") for order in ORDERS}
    fitting = [order for order, time in misfits.items() if time is None]
    if not fitting:
        found = "; ".join(f"{time!r} is not {order}" for order, time in misfits.items())
        raise UserError(
            f"{where(str(misfits[given or 'dmy']))} is among dates that fit no one order of day, month and year: "
            f"{found}. data.date_order holds for all of them, so write them in one order, best as in {EXAMPLE}."
        )
    settings = [f"data.date_order={order}" for order in fitting]
    if given and (time := misfits[given]):
        raise UserError(f"{where(time)} does not fit data.date_order={given}. All dates fit {' or '.join(settings)}.")
    listed = ", ".join(fitting)
    if not given and (time := _first(db, f"dates WHERE least({listed}) != greatest({listed})")):
        dates = db.execute(f"SELECT {listed} FROM dates WHERE time = ?", [time]).fetchall()[0]
        choices = (f"{setting} if it is {date.day} {date:%B %Y}" for setting, date in zip(settings, dates, strict=True))
        raise UserError(
            f"{where(time)} is unclear, and no other date settles the order of day, month and year. "
            f"Set {', or '.join(choices)}."
        )
    return given or fitting[0]


def _find_zones(db: DuckDBPyConnection, where: Where) -> None:
    """Fill the table `zones` with the offset or the region of each named zone, and refuse one that is in doubt."""
    examples = dict(
        db.execute("SELECT zone, min(time) FROM time_parts WHERE zone != '' GROUP BY ALL ORDER BY ALL").fetchall()
    )
    regions = "SELECT lower(name), name FROM pg_timezone_names() WHERE name LIKE '%/%'"
    known = dict(db.execute(regions).fetchall()) if any("/" in zone for zone in examples) else {}
    # IST is in India, Ireland or Israel, and CST in America or China. In a column of one zone, that changes no order.
    several = count(db, "SELECT count(DISTINCT zone) > 1 FROM time_parts")
    ambiguous = {"ist", "cst"} if len(AMERICAN_ZONES.keys() & examples) < 2 else {"ist"}
    db.execute("CREATE TABLE zones (zone TEXT, hours_east DOUBLE, region TEXT)")
    for zone, time in examples.items():
        if (zone not in ZONES and zone not in known) or (several and zone in ambiguous):
            raise UserError(
                f"{where(time)} has {zone.upper()!r}, which is not the name of one known time zone. "
                f"Write an offset in its place, as in {EXAMPLE}+02:00."
            )
        db.execute("INSERT INTO zones VALUES (?, ?, ?)", [zone, ZONES.get(zone), known.get(zone)])


def _all(db: DuckDBPyConnection, condition: str) -> bool:
    """Whether every row of `raw` meets a condition. The search stops at the first that does not."""
    return not db.execute(f"SELECT 1 FROM raw WHERE NOT coalesce({condition}, false) LIMIT 1").fetchall()


def _first(db: DuckDBPyConnection, rows: str) -> str | None:
    """Return the alphabetically first time of some rows, or None if there are none."""
    return db.execute(f"SELECT min(time) FROM {rows}").fetchall()[0][0]
