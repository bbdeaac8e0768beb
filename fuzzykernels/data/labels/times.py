"""Which of an annotator's labels on one image is the newest."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache

from fuzzykernels.data.labels.label_file import LabelFile
from fuzzykernels.data.labels.text import number
from fuzzykernels.data.packages import require
from fuzzykernels.data.problems import Problems

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?![\d.])|\d{8}T\d|"
    r"(?=.*\d\d)(.*\W)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d",
    re.IGNORECASE,
)
_DAY_OR_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d")
# A column of numbers is one of times only by its name.
_OF_TIMES = re.compile(r".*(timestamp|date|time|created|updated|modified|submitted).*|ts|when")
_OF_DURATIONS = re.compile(r".*(lead|spent|taken|elapsed|duration|second|response|reaction).*")
_LAST_CHANGE = ("updated|modified|edited", "submit")  # These outrank other times, in this order.
_ZONES = {"PST": -8 * 3600, "PDT": -7 * 3600}  # MTurk's
_LEAST_EPOCH = 1e7

_Times = dict[int, float]  # by line; NaN where a cell is no time


def newest(file: LabelFile, taken: list[int | None], repeats: list[list[int]]) -> list[int]:
    """For each list of lines, the one that counts: the newest, and of those the lowest.

    ``taken`` are the columns that hold no times. Every way to read the others must agree.
    """
    table, wanted = file.table, {line for lines in repeats for line in lines}
    columns = _time_columns(file, taken)
    rows = (
        {line: cells for line, cells in table.rows(Problems()) if line in wanted} if columns else {}
    )
    readings, counting = list(_readings(file, columns, rows)), []
    for lines in repeats:
        latest, place = set(lines), ", ".join(map(table.place, lines[:5]))
        for _, _, times in readings:
            if known := [line for line in lines if not math.isnan(times[line])]:
                last = max(times[line] for line in known)
                latest &= {line for line in known if times[line] == last and known == lines}
        if not latest:
            file.problems.error(_question(file, readings, lines), place)
        counting.append(max(latest or lines))
    return counting


def _time_columns(file: LabelFile, taken: list[int | None]) -> list[int]:
    table = file.table
    if file.flags.time_column is not None:
        return [at for at in [file.given_column("time")] if at is not None]

    def holds_times(column: int) -> bool:
        name, cells = table.headings[column], table.first_values(column)
        if _OF_DURATIONS.fullmatch(name) or not cells:
            return False
        is_named = bool(_OF_TIMES.fullmatch(name))
        return is_named or 2 * sum(bool(_DATE.match(cell)) for cell in cells) > len(cells)

    return list(filter(holds_times, file.other_columns(*taken)))


def _readings(
    file: LabelFile, columns: list[int], rows: dict[int, list[str]]
) -> Iterator[tuple[str, str, _Times]]:
    """Each with its column's title, and its order of day and month."""
    table = file.table
    clocks = [at for at in columns if all(map(_CLOCK.fullmatch, table.first_values(at)))]
    dates = [at for at in columns if at not in clocks] or clocks
    ranked = [at for words in _LAST_CHANGE for at in dates if re.search(words, table.headings[at])]
    # A row that was never changed has only its other time.
    for sources in [ranked + dates] if ranked else [[at] for at in dates]:
        texts = {
            n: next((cells[at] for at in sources if cells[at]), "") for n, cells in rows.items()
        }
        if clocks and dates != clocks:
            texts = {n: f"{_day(text)} {rows[n][clocks[0]]}".strip() for n, text in texts.items()}
        title = table.header[sources[0]]
        has_two_orders = any(map(_DAY_OR_MONTH.match, texts.values()))
        for order in _date_orders(file, sources) if has_two_orders else [""]:
            yield (
                title,
                order,
                {n: _moment(text, order == "day-first") for n, text in texts.items()},
            )
        # Such a column may as well say how long the work took.
        is_small = table.headings[sources[0]].endswith("time") and any(
            number(text) < _LEAST_EPOCH for text in texts.values()
        )
        if (is_small or dates == clocks) and file.flags.time_column is None:
            yield "the rows' order", "", {line: line for line in rows}


def _day(text: str) -> str:
    return text.removesuffix(" 00:00:00")  # A workbook stores a day as its midnight.


def _date_orders(file: LabelFile, columns: list[int]) -> list[str]:
    if file.flags.date_order is not None:
        return [file.flags.date_order]
    first = second = 0
    for _, cells in file.table.rows(Problems()):
        for found in filter(None, (_DAY_OR_MONTH.match(cells[at]) for at in columns)):
            first, second = max(first, int(found[1])), max(second, int(found[2]))
    if (first > 12) != (second > 12) or not first:
        return ["day-first" if first > 12 else "month-first"]
    return ["day-first", "month-first"]


@lru_cache(maxsize=4096)
def _moment(text: str, is_day_first: bool) -> float:
    if not text or not math.isnan(number(text)):
        return number(text)
    require("reading the times of votes", "python-dateutil")
    from dateutil.parser import parse

    try:
        # dateutil would swap the day and month of 2024-01-02 as well.
        moment = parse(
            text,
            default=datetime(2000, 1, 1, tzinfo=UTC),
            dayfirst=is_day_first and not text[:4].isdigit(),
            tzinfos=lambda name, offset: offset or _ZONES.get(name, 0),
        )
        return moment.timestamp()
    except (ValueError, OverflowError):
        return math.nan


def _question(file: LabelFile, readings: list[tuple[str, str, _Times]], lines: list[int]) -> str:
    start, titles = "An annotator's labels on one image differ, and", [t for t, _, _ in readings]
    by_rows = "--time-column none if the lowest row counts"
    for title, _, times in readings:
        if len({math.isnan(times[line]) for line in lines}) > 1:
            return f"{start} one has no time under {title}; fill it in, or add {by_rows}"
    if len(set(titles)) == 1:
        return (
            f"{start} {titles[0]} may start with the day or the month; add --date-order day-first "
            "or --date-order month-first"
        )
    return (
        f"{start} {' and '.join(dict.fromkeys(titles))} disagree on the newest; add "
        f"--time-column NAME, or {by_rows}"
    )
