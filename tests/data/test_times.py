"""Times are read in full, in one order of day, month and year, or else refused."""

import re
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import named_records, swsp, write_lines

from dist_swsp.core.errors import UserError
from dist_swsp.data.database import database
from dist_swsp.data.reading import times
from dist_swsp.tasks.datasets import open_dataset

LATEST = {"valid": {"visit08"}, "test": {"visit09", "visit10"}}
DAY_FIRST = [
    "29/10/23",
    "30/10/23",
    "31/10/23",
    "14/11/23",
    "20/11/23",
    "25/11/23",
    "01/12/23",
    "02/12/23",
    "03/01/24",
    "04/01/24",
]


def read(*texts, order=None):
    """Return each text's time as a number."""
    with database() as db:
        db.execute("SET TimeZone = 'Asia/Kathmandu'")  # the machine's zone must not matter
        db.from_arrow(pa.table({"place": range(len(texts)), "time": texts})).create("raw")
        seconds, _ = times.read(db, order, repr)
        return [value for (value,) in db.execute(f"SELECT {seconds} FROM raw ORDER BY place").fetchall()]


def utc(*texts):
    return [datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for text in texts]


def log(path, moments):
    return write_lines(
        path, ["user,item,timestamp", *(f'u{i % 2},visit{i:02},"{t}"' for i, t in enumerate(moments, 1))]
    )


def prepare(path, *options, fails=False):
    return swsp(
        "prepare", path, "--task", "rec", "--out", path.parent / "out", "data.split=time", *options, fails=fails
    )


def held_out(folder):
    return {split: {item for _, item in named_records(open_dataset(folder / "out"), [split])} for split in LATEST}


SAME_MOMENT = [
    *("2024-03-19 15:04", "2024-03-19T15:04:00", "2024-03-19T15:04:00.000000000Z", "2024-03-19T15:04Z"),
    *("2024-03-19T20:34:00+05:30", "2024-03-19 08:04:00-07", "2024-03-19 16:04:00.000+0100", "2024-03-19 11:34-03:30"),
    *("2024-03-19 16:04:00 +0100 CET", "2024-03-19T16:04:00+01:00[Europe/Paris]", "2024-03-19 17:04 UTC+2"),
    *("2024-03-19 15:04:00,000", "20240319T150400Z", "2024/3/19 15:04", "2024-03-19 3:04 PM", "2024-03-19 3:04p.m."),
    *("3/19/2024 3:04 PM", "3/19/24, 3:04:00\u202fpm", "19.03.2024 15:04", "19. 3. 2024 15:04", "19-03-2024 15:04"),
    *("19 Mar 2024 15:04", "19-MAR-24 03.04.00.000000 PM", "Tuesday, March 19th, 2024 at 3:04 PM"),
    *("Tue, 19 Mar 2024 15:04:00 GMT", "Tue Mar 19 15:04:00 +0000 2024", "Tue Mar 19 11:04:00 EDT 2024"),
    *("19/Mar/2024:16:04:00 +0100", "Tue Mar 19 2024 16:04:00 GMT+0100 (Central European Standard Time)"),
    *("2024-03-19 17:04:00 CEST", "2024-03-19 11:04:00 America/New_York", "2024-03-20 00:04 JST"),
]


@pytest.mark.parametrize("text", SAME_MOMENT)
def test_a_time_is_read_as_people_save_it(text):
    assert read(text) == utc("2024-03-19 15:04")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2024-03-09 12:05 AM", "2024-03-09 12:05 PM"], ["2024-03-09 00:05", "2024-03-09 12:05"]),
        (["Sept. 9, 2024 12 AM", "9 September 2024 1pm"], ["2024-09-09", "2024-09-09 13:00"]),
        (["1/2/2023", "1/13/2023"], ["2023-01-02", "2023-01-13"]),
        (["1/2/2023", "13/1/2023", "2023-03-04"], ["2023-02-01", "2023-01-13", "2023-03-04"]),
        (["31.12.99", "01.02.00"], ["1999-12-31", "2000-02-01"]),
        (["99/12/31", "00/02/01"], ["1999-12-31", "2000-02-01"]),
        (["1/1/2023", "2/2/2023"], ["2023-01-01", "2023-02-02"]),
        (["09 13, 2009", "01 2, 2010"], ["2009-09-13", "2010-01-02"]),
        (["31122023", "1022024"], ["2023-12-31", "2024-02-01"]),
        (["1704067200", "1704153600000"], ["2024-01-01", "2024-01-02"]),
        (["1704067200000", "2024-01-02T00:00:00.25Z"], ["2024-01-01", "2024-01-02 00:00:00.25"]),
        (["2024-01-01 06:00 CST", "2024-07-01 07:00 CDT"], ["2024-01-01 12:00", "2024-07-01 12:00"]),
    ],
)
def test_the_whole_column_decides_how_each_time_is_read(texts, expected):
    assert read(*texts) == utc(*expected)


def test_numbers_stay_as_they_are():
    assert read("0", "-3", "2.5", "20240319", "1704153600000") == [0, -3, 2.5, 20240319, 1704153600000]
    assert read("45360,5", "45361") == [45360.5, 45361]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        *(
            (["2024-03-09 08:10:00", text], re.escape(f"{text!r} is not a number or a date"))
            for text in (
                *("2024-03-09 08:10:00 or so", "2024-03-09 08:10:00+99:99", "2024-03-09 13:10 AM", "2024-02-30"),
                *("2024-03-09 25:00", "2024-03-09-10", "10:00.5", "Mar-24", "3/19/202", "########", "infinity", "nan"),
            )
        ),
        (["1", "2", "soon"], "'soon' is not a number"),
        (["2024-03-09 08:10:00 foo"], "'FOO', which is not the name of one known time zone"),
        (["2024-03-09 08:10 Mars/Olympus"], "time zone"),
        (["2024-03-09 08:10 IST", "2024-03-09 08:10 UTC"], "'IST'"),
        (["2024-03-09 08:10 CST", "2024-03-09 08:10+01:00"], "'CST'"),
        (["1.70999E+12", "1.71E+12"], "lost its last digits"),
        (["45360", "2024-03-09"], "'45360' is a number among dates"),
        (["13/1/2023", "1/13/2023"], "fit no one order.*data.date_order"),
        (["1/2/2023 3:04 PM"], "date_order=dmy if it is 1 February 2023, or data.date_order=mdy if it is 2 January"),
    ],
)
def test_a_time_that_is_in_doubt_is_refused(texts, message):
    with pytest.raises(UserError, match=message):
        read(*texts)


def test_an_unclear_order_is_refused_with_advice_that_works(tmp_path):
    path = log(tmp_path / "log.csv", DAY_FIRST)
    assert (
        "does not fit data.date_order=mdy. All dates fit data.date_order=dmy"
        in prepare(path, "data.date_order=mdy", fails=True).stderr
    )
    said = prepare(path, fails=True).stderr
    assert "log.csv: the time '01/12/23' of user 'u1' and item 'visit07' is unclear" in said
    prepare(path, re.search(r"(\S+) if it is 1 December 2023", said)[1])
    assert held_out(tmp_path) == LATEST


@pytest.mark.parametrize(
    "moments",
    [
        [f"2024-03-09 {hour % 12 or 12}:10 {'AP'[hour // 12]}M" for hour in range(6, 16)],
        [f"2024-03-09T{hour}:00:00+05:00" for hour in range(13, 20)]
        + [f"2024-03-09T0{h}:30:00-07:00" for h in (7, 8, 9)],
    ],
)
def test_a_split_by_time_keeps_pm_and_offsets(tmp_path, moments):
    assert "offset" not in prepare(log(tmp_path / "log.csv", moments)).stdout.replace(str(tmp_path), "")
    assert held_out(tmp_path) == LATEST


def test_times_without_an_offset_among_others_are_reported(tmp_path):
    moments = [f"2024-03-09 {hour}:00+05:00" for hour in range(10, 19)] + ["2024-03-09 14:00"]
    assert "'visit10' has no UTC offset" in prepare(log(tmp_path / "log.csv", moments)).stdout
    assert held_out(tmp_path) == LATEST


@pytest.mark.parametrize(
    "column",
    [
        pa.array([date(2024, 1, day) for day in range(1, 11)]),
        *(  # the clocks in Paris go back before the eighth
            pa.array([datetime(2023, 10, 29, 0, 53) + timedelta(minutes=i) for i in range(10)], pa.timestamp(*kind))
            for kind in [("ms",), ("us", "UTC"), ("ns", "Europe/Paris")]
        ),
    ],
)
def test_parquet_dates_and_timestamps_keep_their_order(tmp_path, column):
    items = [f"visit{i:02}" for i in range(1, 11)]
    pq.write_table(pa.table({"user": ["a", "b"] * 5, "item": items, "time": column}), tmp_path / "log.parquet")
    prepare(tmp_path / "log.parquet")
    assert held_out(tmp_path) == LATEST
