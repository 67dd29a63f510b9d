"""Text columns: booleans, the spellings of one label, and the members of a set."""

from collections.abc import Sequence

import polars as pl

from nearkin.files.column import Parsed, by_distinct, looked_up, strip

_TRUTHS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "falsch", "faux", "falso"), False),
}
# These count only where booleans are expected. Elsewhere yes and no are labels, to be written
# back as such, and 0 and 1 are numbers.
_EXPECTED_TRUTHS = {
    **dict.fromkeys(("yes", "y", "t", "1", "1.0", "on"), True),
    **dict.fromkeys(("no", "n", "f", "0", "0.0", "off"), False),
    **_TRUTHS,
}


def parse_booleans(text: pl.Series, *, expected: bool = False) -> Parsed:
    """Read the cells as true or false, in any letter case."""
    truths = _EXPECTED_TRUTHS if expected else _TRUTHS
    return Parsed({"": by_distinct(text, lambda cell: truths.get(cell.lower()), pl.Boolean)})


def composed(text: pl.Series) -> pl.Series:
    """Return the text with each accent and its letter as one character, as most systems write."""
    return text.str.normalize("NFC") if text.str.contains(r"[^\x00-\x7f]").any() else text


def _keys(text: pl.Series) -> pl.Series:
    """Return what the spellings of a label share."""
    folded = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    return folded.str.replace_all("\u03c2", "\u03c3", literal=True)  # The two forms of sigma.


def usual_spellings(text: pl.Series, counts: pl.Series | None, *, codes: bool) -> list[str]:
    """Return the commonest spelling of each label; the earliest wins a tie.

    Text with a digit is a code, such as 4a, in which the letter case may matter. Here and in
    `respellings` it counts only with `codes`.
    """
    table = text.to_frame("text").with_columns(count=1 if counts is None else counts)
    table = table.drop_nulls() if codes else table.filter(~pl.col("text").str.contains(r"\d"))
    totals = table.group_by("text", maintain_order=True).sum()
    spellings = totals.sort("count", descending=True, maintain_order=True)["text"]
    usual = spellings.filter(_keys(spellings).is_first_distinct())
    return usual.str.replace_all("\xa0", " ", literal=True).to_list()


def near_twins(spellings: Sequence[str]) -> tuple[str, str] | None:
    """Return two labels that differ only in punctuation, such as USA and U.S.A., if any do."""
    labels = pl.Series(spellings, dtype=pl.String)
    keys = labels.str.to_lowercase().str.replace_all(r"[.,'\s]|\b[-_]\b", "")
    twins = (keys.is_duplicated() & (keys != "")).arg_true()
    if twins.is_empty():
        return None
    first, second = labels.filter(keys == keys[twins[0]]).head(2)
    return first, second


def respellings(text: pl.Series, labels: Sequence[str], *, codes: bool) -> dict[str, str]:
    """Return, for each text that is another spelling of one of the labels, that label."""
    distinct = text.drop_nulls().unique(maintain_order=True)
    known = pl.Series(labels, dtype=pl.String)
    distinct = distinct if codes else distinct.filter(~distinct.str.contains(r"\d"))
    distinct = distinct.filter(~distinct.is_in(known.implode()))
    if distinct.is_empty():
        return {}
    keys = _keys(known)
    first = keys.is_first_distinct()
    found = looked_up(_keys(distinct), keys.filter(first), known.filter(first))
    differs = found.is_not_null()
    return dict(zip(distinct.filter(differs), found.filter(differs), strict=True))


def repadded(text: pl.Series, codes: Sequence[str]) -> dict[str, str]:
    """Return, for each text that is exactly one of the codes but for leading zeros, that code."""
    known = pl.Series(codes, dtype=pl.String)
    new = text.filter(~text.is_in(known.implode())).unique(maintain_order=True)
    if new.is_empty():
        return {}
    keys = known.str.strip_chars_start("0")
    alone = keys.is_unique()
    found = looked_up(new.str.strip_chars_start("0"), keys.filter(alone), known.filter(alone))
    return {old: code for old, code in zip(new, found, strict=True) if code is not None}


def likeliest_set_separator(text: pl.Series) -> str:
    """Return the first of `;`, `|` and `,` that the column has."""
    return next((mark for mark in ";|," if text.str.contains(mark, literal=True).any()), ";")


def split_sets(text: pl.Series, separator: str) -> pl.Series:
    """Return each cell's members. A list as Python, JSON or PostgreSQL prints it works too."""
    bracketed = text.str.contains(r"(?s)^(\[.*\]|\{.*\})$").fill_null(False)
    members = text.str.split(separator)
    if bracketed.any():
        printed = text.str.slice(1).str.head(-1).str.extract_all(r""""[^"]*"|'[^']*'|[^,\s][^,]*""")
        printed = printed.list.eval(pl.element().str.strip_chars("\"'"))
        members = printed.zip_with(bracketed, members)
    return members.list.eval(pl.element().str.strip_chars().replace("", None).drop_nulls())


def members_of(sets: pl.Series) -> pl.Series:
    """Return the members of all the sets in one column."""
    return strip(sets.drop_nulls().list.drop_nulls().explode(empty_as_null=False))
