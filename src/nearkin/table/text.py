"""Text cells: words for a missing value, the spellings of one label, and the parts of a cell."""

import re
import unicodedata
from collections.abc import Collection
from itertools import product

# Neither "-" nor "none" is here: both often stand for zero.
_MISSING = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "?", "null", "(null)", "\\n", "nan", "nat")
# The usual ways of writing that there is no value, in any letter case.
MISSING_WORDS = frozenset(
    "".join(letters)
    for word in _MISSING
    for letters in product(*zip(word, word.upper(), strict=True))
)
# These may stand for a missing value too, but only the user can say so.
is_stand_in = re.compile(
    r"[\W_]+|#[A-Z/0]+[!?]|0+([-/.])0+\1[0: ]+|99([-/.])99\2(99)+|[-+]?inf(inity)?|none|nil|unk"
    r"|unknown|missing|blank|empty|undefined|error|tb[acd]|n[./]? ?[dkrv]\.?|n[ ._]a|k\. ?a\.?"
    r"|n/a\.|pending|refused|declined|do(n['\u2019]?t| not) know|no (data|value|answer|response)"
    r"|not (available|applicable|known|given|stated|reported|recorded|answered)",
    re.IGNORECASE,
).fullmatch
MAYBE_ZERO = ("-", "\u2013", "\u2014", "none", "nil", "free")
SPACES = " \t\r\n\0\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"
SET_SEPARATORS = ";|,"

TRUTHS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "falsch", "faux", "falso"), False),
}
# These count only where booleans are expected. Elsewhere yes and no are labels, to be written
# back as such, and 0 and 1 are numbers.
EXPECTED_TRUTHS = {
    **dict.fromkeys(("yes", "y", "t", "1", "1.0", "on"), True),
    **dict.fromkeys(("no", "n", "f", "0", "0.0", "off"), False),
    **TRUTHS,
}

is_missing_word = MISSING_WORDS.__contains__
has_digit = re.compile(r"\d").search
# pandas writes 4 as 4.0 in any column that has a missing value.
whole_number = re.compile(r"(-?[0-9]+)(?:[.,]0{1,2})?").fullmatch

# Letters and digits, and the combining marks of Latin, Hebrew, Arabic, Indic and Thai script.
_WORD = re.compile(r"[\w\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0e4e]+")
# Scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana, and then Han.
_HAN = "\u3400-\u9fff\U00020000-\U0003ffff"
_UNSPACED = re.compile(f"([\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30ff{_HAN}]+)")
_is_han = re.compile(f"[{_HAN}]").match
_ACCENTS = re.compile("[\u0300-\u036f]+")
# Unicode gives these letters no accent that could be taken off.
_PLAIN_LETTERS = str.maketrans(
    {"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
)
# A hyphen within a word, or an underscore that stands alone.
_JOINER = re.compile(r"-(?<=\w-)(?=\w)|_(?<!\w_)(?!\w)")
_PRINTED_MEMBER = re.compile(r""""[^"]*"|'[^']*'|[^,\s][^,]*""")


def folded(text: str) -> str:
    """What is left of a text without its letter case, spacing and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.replace("\ufeff", "").replace("\u200b", ""))
    return " ".join(text.casefold().split())


def differ_when_folded(texts: Collection[str]) -> bool:
    """Whether no two are spellings of one label. One long text is folded sooner than many."""
    keys = folded("\0".join(texts)).split("\0")
    return len(set(map(str.strip, keys))) == len(texts)


def without_punctuation(texts: Collection[str]) -> list[str]:
    """Each text in lower case, without spaces, points, commas, apostrophes and inner hyphens."""
    whole = "\0".join(texts)
    if whole.count("\0") >= len(texts):  # The mark between the texts must not be in one.
        whole = "\0".join(each.replace("\0", "\1") for each in texts)
    whole = _JOINER.sub("", whole.lower())
    for mark in ".,' ":
        whole = whole.replace(mark, "")
    return "".join(whole.split()).split("\0") if texts else []


def tidied(text: str) -> str:
    """Trimmed, and with each accent and its letter as one character, as most systems write."""
    return unicodedata.normalize("NFC", text.strip(SPACES))


def spelling_key(text: str) -> str:
    """What the spellings of a label share. In a code such as 4a, the letter case may matter."""
    return tidied(text) if has_digit(text) else folded(text)


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def name_words(name: str) -> str:
    """A column's name such as customerId or customer_id, as "customer id"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


def without_accents(text: str) -> str:
    """In lower case, with plain letters for é, ł and the like. Kana and Indic marks stay."""
    if text.isascii():
        return text.lower()
    apart = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", apart).translate(_PLAIN_LETTERS))


def tokens(text: str) -> list[str]:
    """The words of running text in any script, in their order and without case or accents.

    A script without spaces gives every two neighbouring characters, as in search engines, and each
    Han character too, since that has a meaning of its own.
    """
    plain = without_accents(text)
    if plain.isascii():
        return _WORD.findall(plain)
    found = []
    for place, part in enumerate(_UNSPACED.split(plain)):
        if place % 2 == 0:  # The unspaced runs stand at the odd places.
            found += _WORD.findall(part)
        elif len(part) == 1:
            found.append(part)
        else:
            found += [part[i : i + 2] for i in range(len(part) - 1)]
            found += filter(_is_han, part)
    return found


def n_unspaced(text: str) -> int:
    """How many characters are of scripts without spaces."""
    return sum(map(len, _UNSPACED.findall(text)))


def trigrams(text: str) -> set[str]:
    """The letter triples of each word, padded so that its start counts more than its end."""
    padded = [f"  {word} " for word in words(text)]
    return {word[i : i + 3] for word in padded for i in range(len(word) - 2)}


def split_members(text: str, separators: list[str]) -> list[str]:
    """The members of a set in one cell. It may be a list as Python, JSON or SQL prints it."""
    ends = text[:1] + text[-1:]
    if ends in ("[]", "{}"):
        members = [member.strip().strip("\"'") for member in _PRINTED_MEMBER.findall(text[1:-1])]
    else:
        members = re.split("|".join(map(re.escape, separators)), text)
    return [member for member in map(str.strip, members) if member]
