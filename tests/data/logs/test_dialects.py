"""--separator, --quote and --encoding, and the refusals that name them."""

import csv

import pyarrow.parquet as pq
import pytest

from narm_dist.errors import NarmError
from tests.data.preparation.shop import HEADER, as_csv, clicks, prepared, save

ROWS = [(session, f"café{item}", time) for session, item, time in clicks()]
JSON_LINES = "".join(f'{{"session":{session},"item":"{item}","ts":{time}}}\n' for session, item, time in ROWS)
BY_POSITION = {"session": "1", "item": "2", "time": "3"}


def joined(separator, rows):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def with_titles(separator):
    titles = {20: '"Heroes', 60: 'Mix 12"'}
    return joined(
        separator, [(*HEADER, "title"), *((*row, titles.get(n, "Tune")) for n, row in enumerate(ROWS))]
    )


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepared(save(tmp_path_factory.mktemp("clean") / "log.csv", as_csv(ROWS)))


@pytest.mark.parametrize(
    ("content", "given", "cure"),
    [
        (joined("::", ROWS), BY_POSITION, {"separator": "::"}),
        (joined(" ", ROWS), BY_POSITION, {"separator": " "}),
        (joined("\x01", [HEADER, *ROWS]), {}, {"separator": "\x01"}),
        (joined("§", [HEADER, *ROWS]), {}, {"separator": "§"}),
        (with_titles("\t"), {}, {"quote": "none"}),
        (with_titles(","), {}, {"quote": "none"}),
        (with_titles(",").replace('12"', "12"), {}, {"quote": "none"}),
        (as_csv(ROWS, quotechar="'", quoting=csv.QUOTE_ALL), {}, {"quote": "'"}),
        (as_csv(ROWS).encode("latin-1"), {}, {"encoding": "latin-1"}),
        (as_csv(ROWS, delimiter="\t").encode("utf-16"), {}, {"encoding": "utf-16"}),
        (JSON_LINES.encode("cp1252"), {}, {"encoding": "cp1252"}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_the_refusal_names_the_flag_that_reads_the_file(content, given, cure, clean, tmp_path):
    log, [flag] = save(tmp_path / "log", content), cure
    with pytest.raises(NarmError, match=f"--{flag}"):
        prepared(log, **given)
    assert prepared(log, **given, **cure).fingerprint == clean.fingerprint


def test_text_over_several_lines_is_one_cell_even_with_as_many_commas_as_a_row(clean, tmp_path):
    rows = [(*row, "Good\nwarm, soft, red, and 2 sizes") for row in ROWS]
    assert (
        prepared(save(tmp_path / "log", as_csv(rows, (*HEADER, "review")))).fingerprint == clean.fingerprint
    )


def test_a_quote_that_is_given_is_trusted(tmp_path):
    assert prepared(save(tmp_path / "log", with_titles("\t")), quote='"').manifest["clicks"] == len(ROWS) - 40


@pytest.mark.parametrize("separator", ["::", "|"])
def test_the_item_file_shares_the_flags_and_needs_no_header(separator, tmp_path):
    log = save(tmp_path / "ratings.dat", joined("::", [(1, 7, 5), (1, 8, 6)]))
    items = save(
        tmp_path / "movies.dat", joined(separator, [(7, "Misérables, Les", "Drama")]).encode("latin-1")
    )
    dataset = prepared(log, items=items, separator="::", encoding="latin-1", **BY_POSITION)
    assert pq.read_table(str(dataset.features)).to_pylist()[0] == {
        "item_id": "7",
        "2": "Misérables, Les",
        "3": "Drama",
    }


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ""},
        {"separator": "<|||>"},
        {"separator": "\n"},
        {"separator": '"'},
        {"quote": "''"},
        {"quote": ","},
        {"encoding": "klingon"},
        {"encoding": "zip"},
    ],
)
def test_a_flag_that_no_reader_could_follow_is_refused(options, tmp_path):
    with pytest.raises(NarmError, match=f"^--{next(iter(options))}"):
        prepared(tmp_path / "log", **options)
