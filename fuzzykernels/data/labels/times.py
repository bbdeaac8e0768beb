"""Which of an annotator's labels on one image is the newest."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from fuzzykernels.data.labels.label_file import LabelFile
from fuzzykernels.data.labels.text import number
from fuzzykernels.data.packages import require
from fuzzykernels.data.problems import Problems

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_DATE = re.compile(
    r"\d{1,4}([-/.:])\d\d?\1\d{1,4}(?![\d.])|(19|20)\d{6}[T_ -]\d|"
    r"(\w+,? +)?(\d\d?\.? +[^\W\d]{3,}\.?|[^\W\d]{3,}\.? +\d\d?),? +(\S+ +){0,2}(19|20)\d\d|"
    r"\d\d?-[^\W\d]{3}-\d\d"
)
_DAY_OR_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d")
_OR_YEAR = re.compile(r"\d\d-(0\d|1[012])-[0-3]\d(?!\d)")
# As EXIF and the names of files have it, and JavaScript, whose GMT+1 dateutil would take for -1.
_PACKED = re.compile(r"^(\d{4})[-:]?(\d\d)[-:]?(\d\d)[T_ -](\d\d)[-:]?(\d\d)[-:]?(\d\d)")
_BY_JAVASCRIPT = re.compile(r"GMT(?=[+-])| \(.*\)$")
# A column of numbers is one of times only by the words of its name.
_OF_MOMENTS = {"timestamp", "date", "datetime", "epoch", "created", "updated", "modified"}
_OF_TIMES = {*_OF_MOMENTS, "time", "submitted", "ts", "when", "at", "on"}
_OF_DURATIONS = {"lead", "spent", "taken", "elapsed", "duration", "response", "reaction", "work"}
_LAST_CHANGE = ("updated|modified|edited", "submit")  # These outrank other times, in this order.
_ZONES = {"PST": -8 * 3600, "PDT": -7 * 3600}  # MTurk's
_LEAST_EPOCH = 1e7

_Times = dict[int, float]  # by line; NaN where a cell is no time


class _Reading(NamedTuple):
    title: str
    texts: dict[int, str]
    times: _Times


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
        latest = set(lines)
        for _, texts, times in readings:
            if len({texts[line] for line in lines}) > 1:
                last = max(times[line] for line in lines)
                is_known = not any(math.isnan(times[line]) for line in lines)
                latest &= {line for line in lines if is_known and times[line] == last}
        if not latest:
            place = ", ".join(map(table.place, lines[:5]))
            file.problems.error(_question(file, readings, lines), place)
        counting.append(max(latest or lines))
    return counting


def _time_columns(file: LabelFile, taken: list[int | None]) -> list[int]:
    table = file.table
    if file.flags.time_column is not None:
        return [at for at in [file.given_column("time")] if at is not None]

    def holds_times(column: int) -> bool:
        cells = [cell for cell in table.first_values(column) if not file.is_blank(cell)]
        words = _words(table.header[column])
        if 2 * sum(bool(_DATE.match(cell)) for cell in cells) > len(cells):
            return True
        is_long = any(number(cell) >= _LEAST_EPOCH for cell in cells)
        return bool(cells and words & _OF_TIMES) and (is_long or not words & _OF_DURATIONS)

    return list(filter(holds_times, file.other_columns(*taken)))


def _words(title: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", title)}


def _readings(
    file: LabelFile, columns: list[int], rows: dict[int, list[str]]
) -> Iterator[_Reading]:
    table = file.table
    clocks = [at for at in columns if all(map(_CLOCK.fullmatch, table.first_values(at)))]
    dates = [at for at in columns if at not in clocks] or clocks
    ranked = [at for words in _LAST_CHANGE for at in dates if re.search(words, table.headings[at])]
    # A row that was never changed has only its other time.
    for sources in [ranked + dates] if ranked else [[at] for at in dates]:
        texts = {
            n: next((cells[at] for at in sources if not file.is_blank(cells[at])), "")
            for n, cells in rows.items()
        }
        if clocks and dates != clocks:
            texts = {n: f"{_day(text)} {rows[n][clocks[0]]}".strip() for n, text in texts.items()}
        title = table.header[sources[0]]
        has_two_orders = any(map(_DAY_OR_MONTH.match, texts.values()))
        for order in _date_orders(file, sources) if has_two_orders else [""]:
            yield _Reading(title, texts, {n: _moment(text, order) for n, text in texts.items()})
        # Such a column may as well say how long the work took.
        is_small = any(number(text) < _LEAST_EPOCH for text in texts.values())
        is_doubtful = dates == clocks or (is_small and not _words(title) & _OF_MOMENTS)
        if is_doubtful and file.flags.time_column is None:
            yield _Reading("the rows' order", {n: str(n) for n in rows}, {n: n for n in rows})


def _day(text: str) -> str:
    return text.removesuffix(" 00:00:00")  # A workbook stores a day as its midnight.


def _date_orders(file: LabelFile, columns: list[int]) -> list[str]:
    if file.flags.date_order is not None:
        return [file.flags.date_order]
    first, second, may_be_year = 0, 0, True
    for _, cells in file.table.rows(Problems()):
        for found in filter(None, (_DAY_OR_MONTH.match(cells[at]) for at in columns)):
            first, second = max(first, int(found[1])), max(second, int(found[2]))
            may_be_year &= bool(_OR_YEAR.match(found.string))
    fitting = {"day-first": second <= 12, "month-first": first <= 12, "year-first": may_be_year}
    return [order for order, fits in fitting.items() if fits] or ["day-first", "month-first"]


@lru_cache(maxsize=4096)
def _moment(text: str, order: str) -> float:
    if not text or not math.isnan(number(text)):
        return number(text)
    require("reading the times of votes", "python-dateutil")
    from dateutil.parser import parse

    try:
        # dateutil would swap the day and month of 2024-01-02 as well.
        moment = parse(
            _PACKED.sub(r"\1-\2-\3 \4:\5:\6", _BY_JAVASCRIPT.sub(" ", text)),
            default=datetime(2000, 1, 1, tzinfo=UTC),
            dayfirst=order == "day-first" and not text[:4].isdigit(),
            yearfirst=order == "year-first",
            tzinfos=lambda name, offset: offset or _ZONES.get(name, 0),
        )
        return moment.timestamp()
    except (ValueError, OverflowError):
        return math.nan


def _question(file: LabelFile, readings: list[_Reading], lines: list[int]) -> str:
    start, titles = "An annotator's labels on one image differ, and", [t for t, _, _ in readings]
    by_rows = "--time-column none if the lowest row counts"
    for title, _, times in readings:
        if any(math.isnan(times[line]) for line in lines):
            return (
                f"{start} a time under {title} is missing or not understood; write it as "
                f"2024-06-01 14:30, or add {by_rows}"
            )
    if len(set(titles)) == 1:
        return (
            f"{start} {titles[0]} may start with the day, the month or the year; add --date-order "
            "day-first, --date-order month-first or --date-order year-first"
        )
    return (
        f"{start} {' and '.join(dict.fromkeys(titles))} disagree on the newest; add "
        f"--time-column NAME, or {by_rows}"
    )
