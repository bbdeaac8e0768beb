"""What the columns of a table with one row an image hold: counts, annotators' labels or neither."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from fuzzykernels.data.labels import headings
from fuzzykernels.data.labels.ballots import MAX_CLASSES
from fuzzykernels.data.labels.counts import TICKS
from fuzzykernels.data.labels.label_file import LabelFile
from fuzzykernels.data.labels.spellings import folded
from fuzzykernels.data.labels.text import as_flag, number
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

_ENOUGH_ROWS = 10  # to expect that every class is without a vote in one of them
_ENOUGH_PAIRS = 20  # of labels on one image, to expect annotators to agree more than by chance
_LEAST_KAPPA = 0.2


class WideColumns:
    """A survey of a table's columns, from all of its rows."""

    def __init__(self, file: LabelFile) -> None:
        self._file, self._table, self._is_old = file, file.table, file.flags.before_records
        names = {at: file.table.headings[at] for at in file.other_columns()}
        self._columns = [at for at, name in names.items() if not headings.NO_VOTES.fullmatch(name)]
        self._words_too = [at for at, name in names.items() if headings.ALSO_A_WORD.fullmatch(name)]
        self._words_too += [at for at, name in names.items() if file.table.header[at] and not name]
        self._values = {at: Counter[str]() for at in self._columns + self._words_too}
        self._rows = 0
        for cells in self._cells(list(self._values)):
            self._rows += 1
            for cell, seen in zip(cells, self._values.values(), strict=True):
                if cell and (len(seen) <= MAX_CLASSES or cell in seen):
                    seen[cell] += 1
        self._filled = [column for column in self._columns if self._values[column]]
        self._numeric = list(filter(self._holds_numbers, self._filled))
        self._words = [column for column in self._filled if column not in self._numeric]

    def choose(self, kind: str | None) -> tuple[str, list[int]]:
        """The format, which is detected unless ``kind`` gives it, and the columns of votes."""
        if kind != "wide-annotators" and not self._is_old and self._are_ticked():
            return "wide-counts", sorted(self._columns, key=self._table.header.__getitem__)
        if kind != "wide-counts" and (annotators := self._annotators(is_given=kind is not None)):
            return "wide-annotators", annotators
        more = [] if self._is_old else self._classes_among_words()
        self._numeric += more
        classes = [at for at in self._columns if at not in self._words] + more
        if not self._columns + more:
            raise self._ask("no column is known to hold the labels")
        if kind is None:
            self._insist_on_counts()
        if len(classes) < 2:
            raise UserError(
                f"{self._table.path} has fewer than two columns of counts among "
                f"{self._table.titles(self._columns)}; if they hold labels, "
                "give --label-format wide-annotators"
            )
        return "wide-counts", sorted(classes, key=lambda column: self._table.header[column])

    def _are_ticked(self) -> bool:
        """Whether each row has one True or x at most, under its class, as annotators would not."""
        cells = {cell.lower() for at in self._filled for cell in self._values[at]}
        if len(self._filled) < 2 or not cells <= TICKS.keys():
            return False
        ticks = [
            sum(TICKS.get(each.lower(), 0) for each in row) for row in self._cells(self._filled)
        ]
        return max(ticks) == 1 and 2 * sum(ticks) > len(ticks)

    def _annotators(self, is_given: bool) -> list[int]:
        """The annotators' columns, if the flag, their names or the words they share show them."""
        table, is_named = self._table, headings.NUMBERED_ANNOTATOR.fullmatch
        named = [at for at in self._columns if is_named(table.headings[at])]
        if len(self._filled) == len(self._words) < 2 or (is_given and self._is_old):
            return self._columns
        is_shown = len(named) > 1 or (self._sharing(self._words) and len(self._numeric) < 2)
        if not (is_given or is_shown):
            return []
        chosen = sorted({*named, *self._sharing(self._filled)}) or self._filled[:1]
        rest = [column for column in self._filled if column not in chosen]
        if doubtful := [column for column in rest if is_given or self._may_vote(column, chosen)]:
            raise table.question(
                f"{table.titles(doubtful)} shares no label with the other annotators",
                f"{self._as('--label-column', chosen)} to leave it out, or list it as well",
            )
        if guessed := [column for column in chosen if column not in named and not is_given]:
            self._insist_on_annotators(chosen, guessed)
        return [column for column in self._columns if column not in rest]

    def _may_vote(self, column: int, annotators: list[int]) -> bool:
        """A full column is a place or a measurement, unless it tells the labels in other words."""
        if 2 * self._values[column].total() <= self._rows:
            return True
        by_value = defaultdict[str, Counter[str]](Counter)
        for value, *labels in self._cells([column, *annotators]):
            by_value[value].update(filter(None, labels))
        pooled = sum(by_value.values(), Counter[str]())
        right = sum(max(each.values(), default=0) for each in by_value.values())
        is_telling = 2 * right > pooled.total() + max(pooled.values(), default=0)
        return is_telling and 5 * len(by_value) <= self._rows and not self._is_old

    def _insist_on_annotators(self, columns: list[int], guessed: list[int]) -> None:
        """Only their words make the ``guessed`` columns annotators."""
        titles, spread = self._table.titles(columns), self._spread(columns)
        for column in guessed:
            values = self._values[column]
            if 2 * sum(values[cell] for cell in values if spread[cell] > 1) < values.total():
                raise self._ask(f"{titles} share only a few of their words")
            if headings.NO_PERSON.fullmatch(self._table.headings[column]):
                raise self._ask(
                    f"{self._table.titles([column])} is not named like a person's labels"
                )
        pairs = agreeing = 0
        seen: dict[str, list[str]] = {}
        for image, *labels in self._cells([self._file.image_column, *columns]):
            earlier = seen.setdefault(image, labels) if image else labels
            if any(old and new and old != new for old, new in zip(earlier, labels, strict=True)):
                raise self._ask(f"{image} has several rows that differ under {titles}")
            counts = Counter(filter(None, labels))
            pairs += math.comb(counts.total(), 2)
            agreeing += sum(math.comb(count, 2) for count in counts.values())
        pooled = sum((self._values[column] for column in columns), Counter[str]())
        chance = sum(count**2 for count in pooled.values()) / pooled.total() ** 2
        if pairs >= _ENOUGH_PAIRS and agreeing / pairs < chance + _LEAST_KAPPA * (1 - chance):
            raise self._ask(f"{titles} agree little more than by chance")

    def _classes_among_words(self) -> list[int]:
        """Of the columns of numbers named like ``date`` or ``total``, those that count a class."""
        columns = [at for at in self._words_too if self._values[at] and self._holds_numbers(at)]
        columns = [at for at in columns if not self._table.numbers_its_rows(at)]
        columns = [at for at in columns if self._are_whole([at]) >= self._are_whole(self._numeric)]
        rows = [
            (sum(counts[len(columns) :]), counts[: len(columns)])
            for cells in (self._cells(columns + self._numeric) if columns else ())
            for counts in [[each if each > 0 else 0 for each in map(number, cells)]]
        ]
        # A row's total, or its date, outweighs the other counts in every row.
        places = [
            at
            for at in range(len(columns))
            if any(own[at] < rest or not self._numeric for rest, own in rows)
            or len({rest + own[at] for rest, own in rows}) == 1
        ]
        totals = {round(rest + sum(own[at] for at in places), 1) for rest, own in rows}
        if len({round(rest, 1) for rest, _ in rows}) == 1 and self._numeric:
            return []
        for at in places:
            has_votes_alone = any(own[at] and not rest for rest, own in rows)
            if len(totals - {0}) > 1 and not (
                has_votes_alone and any(not own[at] for _, own in rows)
            ):
                raise self._table.question(
                    f"{self._table.titles([columns[at]])} may count a class, or describe the row",
                    f"{self._as('--classes', self._numeric)} to leave it out, or list it as well",
                )
        return [columns[at] for at in places]

    def _insist_on_counts(self) -> None:
        table = self._table
        if not self._numeric:
            raise self._ask(f"{table.titles(self._words)} share no label")
        if len(self._numeric) < 2 or self._sharing(self._words) or not self._are_counts():
            raise table.question(
                f"the numbers under {table.titles(self._numeric)} may be counts of votes for "
                "classes, or annotators' labels",
                f"{self._as('--classes', self._numeric)} for counts, or "
                f"{self._as('--label-column', self._numeric)} for labels, with only the columns "
                "that hold them",
            )
        never_zero = [
            column
            for column in self._numeric
            if self._values[column].total() == self._rows >= _ENOUGH_ROWS
            and 0 not in map(number, self._values[column])
        ]
        odd = never_zero or ([] if self._is_old else self._beside_one_total())
        if odd and (others := [at for at in self._numeric if at not in odd]):
            sign = "is never 0" if never_zero else "spoils the one total of the others"
            raise table.question(
                f"{table.titles(odd)} {sign}, so it may be a measurement and no class",
                f"{self._as('--classes', others)} to leave it out, or list it as well",
            )

    def _beside_one_total(self) -> list[int]:
        """A column without which every row has the same number of votes, and with which not."""
        if len(self._numeric) < 3 or self._rows < _ENOUGH_ROWS:
            return []
        rests: dict[int, float] = {}
        for row, cells in enumerate(self._cells(self._numeric)):
            counts = [each if each > 0 else 0 for each in map(number, cells)]
            total = sum(counts)
            rests = {
                at: total - n
                for at, n in enumerate(counts)
                if not row or rests.get(at) == total - n
            }
            if not rests:
                break
        return [
            self._numeric[at] for at in rests if any(map(number, self._values[self._numeric[at]]))
        ]

    def _are_counts(self) -> bool:
        """Annotators mostly agree, so their rows repeat one number. Rows of counts seldom do."""
        rows = agreeing = with_zeros = unanimous = all_zero = 0
        totals = set()
        for cells in self._cells(self._numeric):
            numbers = [each for each in map(number, cells) if not math.isnan(each)]
            if not (above := Counter(n for n in numbers if n)):
                if numbers and not all(cells):
                    return False  # A 0 among blanks is somebody's label.
                all_zero += len(numbers) > 1
                continue
            rows += 1
            with_zeros += 0 in numbers
            agreeing += max(above.values()) > max(1, len(numbers) / 2)
            unanimous += 0 in numbers and above.total() == 1 and max(above) > 1
            totals.add(round(sum(numbers), 1))
        if totals == {1}:  # Either one vote a row, or annotators who mostly say 0.
            return all_zero <= rows
        return (
            (len(totals) == 1 and 2 * agreeing < rows)
            or 10 * agreeing <= rows <= 2 * with_zeros
            or (2 * agreeing <= unanimous and rows <= 3 * unanimous)
        )

    def _cells(self, columns: list[int]) -> Iterator[list[str]]:
        """Each row's, in one spelling, and empty where a mark may stand for nothing."""
        is_blank, spelt = self._file.is_blank, str if self._is_old else folded
        for _, cells in self._table.rows(Problems()):
            yield ["" if is_blank(cells[at]) else spelt(cells[at]) for at in columns]

    def _holds_numbers(self, column: int) -> bool:
        """A few slips do not make a column text, which would drop its class."""
        values = self._values[column]
        numbers = sum(count for cell, count in values.items() if not math.isnan(number(cell)))
        return 2 * numbers >= values.total()

    def _are_whole(self, columns: list[int]) -> bool:
        return not any(number(cell) % 1 > 0 for at in columns for cell in self._values[at])

    def _spread(self, columns: list[int]) -> Counter[str]:
        return Counter(cell for column in columns for cell in self._values[column])

    def _sharing(self, columns: list[int]) -> list[int]:
        spread = self._spread(columns)
        return [c for c in columns if any(spread[cell] > 1 for cell in self._values[c])]

    def _as(self, flag: str, columns: list[int]) -> str:
        return as_flag(flag, [self._table.header[column] for column in columns])

    def _ask(self, doubt: str) -> UserError:
        return self._table.question(
            doubt,
            "--label-column NAME, with --annotator-column if a column names who voted; or "
            "--label-column A,B if each column is an annotator's labels",
        )
