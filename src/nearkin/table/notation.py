"""How a column is written, and why it has its kind."""

from enum import Enum
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

CONVENTIONS = {
    "point": "a decimal point",
    "comma": "a decimal comma",
    "day": "the day first",
    "month": "the month first",
}
# For each family whose text can be read in two ways, the part of a notation that decides.
CONVENTION_OF = {"number": "decimal", "date": "date_order"}

FirstYear: TypeAlias = Annotated[int, msgspec.Meta(ge=1900, le=2000)]


class Notation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a column's text is read. It is learned with the column, and later tables follow it.

    Attributes
    ----------
    decimal, date_order
        The decimal mark, and the order of day and month.
    first_year
        The first of the hundred years in which one of two digits lies. None is 1969.
    short_clock
        "minutes" if a duration such as 36:26 is minutes and seconds, and not hours and minutes.
    separator
        That of the file which showed the decimal mark, or "". A file with another separator may
        have another mark too.
    unit
        The currency, percent sign or unit beside the numbers.
    set_separator
        What stands between the members of a set.
    holes, not_holes
        Texts that are missing values, and words such as NA that are not.
    coerce
        Whether a cell that cannot be read is a missing value.
    spellings
        When labels that differ only in case or spacing are one: if one of them is "new", always
        ("merged"), never ("exact"), or only if it is new and in a file ("files").
    """

    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["day", "month"] | None = None
    first_year: FirstYear | None = None
    short_clock: Literal["minutes"] | None = None
    separator: str | None = None
    unit: str | None = None
    set_separator: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    holes: tuple[str, ...] = ()
    not_holes: tuple[str, ...] = ()
    coerce: bool = False
    spellings: Literal["new", "merged", "exact", "files"] = "new"

    def convention(self, family: str) -> str | None:
        """The decimal mark for numbers, the order for dates, and None for any other family."""
        return getattr(self, CONVENTION_OF[family]) if family in CONVENTION_OF else None

    def but(self, **changes: Any) -> "Notation":
        """A copy with these parts changed."""
        return msgspec.structs.replace(self, **changes)

    def as_dict(self) -> dict[str, Any]:
        """The parts that are set, as JSON values."""
        defaults = msgspec.structs.asdict(Notation())
        return {
            key: list(part) if isinstance(part, tuple) else part
            for key, part in msgspec.structs.asdict(self).items()
            if part != defaults[key]
        }


class Reason(Enum):
    """Why a column has its kind."""

    DECLARED = "as you asked"
    NUMBERS = "numbers"
    DATES = "dates"
    TIMES = "times of day"
    DURATIONS = "durations"
    BOOLEANS = "true and false"
    TEXT = "text"
    WORDS = "text of several words"
    CODES = "codes made of digits"
    POSTCODES = "postcodes"
    CATEGORIES = "categories"
    LISTS = "lists"
    EMPTY = "empty"
    NESTED = "nested or binary cells"
    IDENTIFIER = "an identifier"
    ROW_LABELS = "the row labels that pandas or R wrote"
    NEARLY_UNIQUE = "text that is different in nearly every row"
    OUR_COLUMN = "added by an earlier run, and may hold the target"
    ROLE_ONLY = "not compared"
