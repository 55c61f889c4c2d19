"""The SQL that makes a column's ids text, so that one id is the same text in every format."""

import re

import pyarrow as pa

from narm_dist.data.logs.sql import literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.errors import NarmError

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ALWAYS_MISSING = ("", " ", HIVE_NULL, "(not set)")
_PLACEHOLDERS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N", "undefined")
# What a spreadsheet makes of a long number, or NumPy of a float.
_ROUNDED = r"\d([.,]\d+)?[Ee]\+(1[1-9]|[23]\d)|\d\.(\d{3,})?e\+\d\d"
_RECORD = re.compile(r"""\{\s*["']?\w+["']?\s*[:=].*\}|Row\(\w+=.*\)""", re.DOTALL)


def id_sql(table: Table, column: Column, role: str, value: str) -> str:
    """The id as text, exactly as written; NULL where it is missing."""
    lost = f"column {column.name!r} has ids that were rounded or are not whole, like "
    refusal = f"error({literal(lost)} || {value} || '. Ids must be saved as text or integers')"
    if pa.types.is_floating(column.type):
        exact = 2 ** (53 if pa.types.is_float64(column.type) else 24)
        return f"""CASE WHEN {value} IS NULL OR isnan({value}) THEN NULL
            WHEN {value} = trunc({value}) AND abs({value}) < {exact} THEN {value}::BIGINT::VARCHAR
            ELSE {refusal} END"""
    if pa.types.is_decimal(column.type) and column.type.scale:
        return f"rtrim(rtrim({value}::VARCHAR, '0'), '.')"
    if not pa.types.is_string(column.type):
        return f"{value}::VARCHAR"
    absent = {*_ALWAYS_MISSING, *_PLACEHOLDERS}
    ids = [text for text in table.sample(column) if text not in absent]
    if 2 * len(list(filter(_RECORD.fullmatch, ids))) > len(ids):
        raise NarmError(
            f"{table.path}: column {column.name!r} holds records as text, like {ids[0][:80]!r}, and not ids. "
            "Save the file as Parquet or JSON Lines with the records nested, or give the ids a column."
        )
    # Among numbers NA is a missing value, but among words it may be an item.
    wordy = role == "item" and not all(map(re.compile(r"\d+(\.0*)?").fullmatch, ids))
    missing = ", ".join(map(literal, _ALWAYS_MISSING if wordy else (*_ALWAYS_MISSING, *_PLACEHOLDERS)))
    # One missing id makes pandas write a whole column of integers as 12.0. A DECIMAL is written as 12.000.
    floats = bool(ids) and all(re.fullmatch(r"\d+\.0*", text) for text in ids)
    text = rf"regexp_replace({value}, '^(\d+)\.0*$', '\1')" if floats else value
    # Most ids take the first branch, which is cheap.
    return rf"""CASE WHEN ascii({value}) BETWEEN 48 AND 57 AND NOT contains({value}, '+') THEN {text}
        WHEN {value} LIKE '%+%' AND regexp_full_match({value}, '{_ROUNDED}') THEN {refusal}
        WHEN {value} NOT IN ({missing}) THEN {value} END"""


def has_integer_ids(column: Column) -> bool:
    type = column.type if column.declared is None else column.declared
    return pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type)
