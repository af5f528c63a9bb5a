"""A feature column's numbers and categories, as people save them."""

from decimal import Decimal

import pytest

from foretell.data.text.feature_columns import fields_to_train, find_columns, values_in, vectors
from foretell.data.text.records import read_texts
from foretell.errors import InputError
from foretell.options import Reading


def read(cells, later=None, name="x", **options):
    """Return the values of these cells, or of `later` ones as a model of these would read them."""
    reading = Reading(feature_column=[name], **options)

    def rows(own):
        records = [{"text": "a", "x": cell} for cell in own]
        return list(read_texts(records, reading, labels=False, others=fields_to_train(reading)))

    columns = find_columns(rows(cells), reading)
    values = [values_in(row.record, columns, reading.decimal) for row in rows(later or cells)]
    assert vectors(values, columns).shape == (len(values), columns[0].width)
    return [value for (value,) in values]


@pytest.mark.parametrize(
    "cells",
    [
        [1200.5, -3, None],
        [Decimal("1200.500"), Decimal("-3.000"), float("nan")],
        ["1200.5", "-3", ""],
        ["1,200.50", "−3", "NA"],
        ["1.200,50", "-3", "n/a"],
        ["1\N{NARROW NO-BREAK SPACE}200,5", "-3,0", "#N/A"],
        ["1'200.5", " -3 ", "null"],
        ["$1,200.50", "-$3", "-"],
        ["$1,200.50", "($3.00)", "?"],
        ["1.200,50 €", "-3 €", "None"],
        ["USD 1200.5", "USD -3", "NaN"],
        ["1200.5%", "-3 %", "."],
        ["1200.5 kg", "-3 kg", "\\N"],
        ["1.2005E+3", "-3e0", "<NA>"],
    ],
)
def test_numbers_are_read_however_they_are_written(cells):
    assert read(cells) == [1200.5, -3, None]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1,200", "7"], "'1,200' in 'x' has a mark that could stand for decimals or thousands"),
        (["1.5", "2.5", "3,5"], "Record 3: '3,5' in 'x' is not a number with a decimal point"),
        (["1", "2", "many"], "Record 3: 'many' in 'x' is not a number.*x:category"),
        (["1", "2", "inf"], "'inf' in 'x' is not a number"),
        (["$1", "€2"], "'€2' in 'x' is unlike the column's numbers, which are in '\\$'"),
        (["5%", "0.1"], "'0.1' in 'x' is unlike"),
        (["", "NA"], "empty in every row"),
        ([[1], [2]], "holds an object or a list"),
    ],
)
def test_what_is_in_doubt_is_refused(cells, cause):
    with pytest.raises(InputError, match=cause):
        read(cells)


def test_the_user_settles_the_mark_and_the_kind():
    assert read(["1,200", "7"], decimal="comma") == [1.2, 7]
    assert read(["1,200", "7"], decimal="point") == [1200, 7]
    assert read(["1", "2", "many"], name="x:category") == ["1", "2", "many"]
    assert read(["01", "12"], name="x:number") == [1, 12]


def test_codes_and_words_are_categories_that_survive_a_spreadsheet():
    assert read(["02134", "94110"], later=[2134, 94110.0, "02134"]) == ["2134", "94110", "2134"]
    assert read([True, False], later=["TRUE", " false", "NA"]) == ["true", "false", ""]
    assert read(["S", "M", "10"]) == ["s", "m", "10"]


def test_later_rows_are_read_as_the_training_rows_were():
    assert read(["1,5", "2"], later=["1.200", 1.234]) == [1200, 1.234]
    assert read([1.5, 2], later=["1.200"]) == [1.2]
    assert read(["$1", "$2"], later=[3, "4"]) == [3, 4]
    for cells, later in (["1", "2"], "1.200"), (["1.5"], "1,5"), (["5%"], 0.05), (["5"], "5%"):
        with pytest.raises(InputError, match="Record 1"):
            read(cells, later=[later])
