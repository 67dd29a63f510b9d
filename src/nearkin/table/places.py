"""The kind `place`: a latitude and a longitude, which the distance takes as one column.

Each coordinate keeps a field and an encoded column of its own, so whatever reads numbers can read
these too. `pairing` decides which columns are paired.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.runtime.arrays import Bools, Floats
from nearkin.runtime.messages import InputError, Setting, counted, warn
from nearkin.runtime.state import Node, read_name, write_value
from nearkin.table.columns import Column
from nearkin.table.fields import Field, Kind, Unseen, number_text
from nearkin.table.kinds import Numeric
from nearkin.table.rows import SetPool


class Place(NamedTuple):
    """The names of a place's two columns. It equals their plain tuple, and prints as `lat,long`."""

    latitude: Hashable
    longitude: Hashable

    def __str__(self) -> str:
        return f"{self.latitude},{self.longitude}"

    def __repr__(self) -> str:
        return repr(tuple(self))


class Pairing(NamedTuple):
    """What the declaration of a coordinate holds beside its kind."""

    place: Place
    is_inferred: bool


@dataclass(frozen=True)
class Coordinate(Numeric):
    """The latitude or the longitude of a place, in degrees.

    Attributes
    ----------
    form : {"", "east"}
        "east" if the training longitudes run from 0 to 360, and not from -180 to 180. Later ones
        may be written in either way, and are encoded in that of the training table.
    place : Place
        The pair to which the column belongs.
    is_inferred : bool
        Whether the user never called it a place. An impossible value is then no error.
    """

    kind = "place"
    is_amount = False
    is_rankable = False
    _forms = ("", "east")

    place: Place = Place(None, None)  # noqa: RUF009
    is_inferred: bool = False

    @property
    def is_latitude(self) -> bool:
        return self.name == self.place.latitude

    @property
    def noun(self) -> str:
        return "latitude" if self.is_latitude else "longitude"

    @property
    def compared_as(self) -> Hashable:
        return self.place

    def chosen(self, column: Column, reader: Any, family: str | None, argument: Any) -> Self:
        if argument is None:
            raise InputError(
                f"Column {self.name!r} cannot be a place alone. Name a latitude and a longitude, "
                "as in ",
                Setting("kinds", self.kind, Place("lat", "long")),
                ".",
                column=self.name,
            )
        return replace(self, place=argument.place, is_inferred=argument.is_inferred)

    def as_number(self) -> Numeric:
        """The field of the same column, taken on its own."""
        return Numeric(
            self.name, is_empty=self.is_empty, notation=self.notation, reason=self.reason
        )

    def _with_levels(self, column: Column) -> Self:
        values = self._degrees(column)
        is_east = ((values > 180) & ~self._are_impossible(values)).any()
        return replace(self, form="east" if is_east else "")

    @property
    def declaration(self) -> Kind:
        plain = super().declaration
        declared = plain if isinstance(plain, dict) else {"kind": plain}
        declared["pair"] = tuple(self.place)
        if self.is_inferred:
            declared["inferred"] = True
        return declared

    @property
    def explanation(self) -> str:
        return f"{super().explanation}, the {self.noun} of {self.place}"

    # Encoding

    def _degrees(self, column: Column) -> Floats:
        return super()._encode(column, {}, [])

    def _are_impossible(self, values: Floats) -> Bools:
        low, high = (-90, 90) if self.is_latitude else (-180, 360)
        return (values < low) | (values > high)

    def impossible_values(self, column: Column) -> Floats:
        """Those of a column that has been read which no place can have."""
        values = self._degrees(column)
        return values[self._are_impossible(values)]

    @property
    def is_strict(self) -> bool:
        """Whether an impossible value is refused, and not taken as missing."""
        return not (self.is_inferred or self.notation.coerce)

    @property
    def problem(self) -> str:
        """What to say after an impossible value."""
        limits = "-90 to 90" if self.is_latitude else "-180 to 180, or from 0 to 360"
        return f"is no {self.noun}, which lies from {limits}."

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        values = self._degrees(column)
        are_impossible = self._are_impossible(values)
        if are_impossible.any():
            self._report_impossible(values, are_impossible)
            values = np.where(are_impossible, np.nan, values)
        if self.form:
            return np.where(values < 0, values + 360, values)
        return np.where(values > 180, values - 360, values)

    def _report_impossible(self, values: Floats, are_impossible: Bools) -> None:
        row = int(are_impossible.argmax())
        found = f"Column {self.name!r}, row {row}: {number_text(values[row])} {self.problem} "
        if self.is_strict:
            remedy = "Correct it, or use NaN for a missing value."
            raise InputError(found, remedy, column=self.name)
        if not self.notation.coerce:
            n_cells = counted(int(are_impossible.sum()), "such cell")
            warn(found, f"Took {n_cells} as missing.", column=self.name)

    # Saving

    def save(self) -> dict[str, Any]:
        place = [write_value(name) for name in self.place]
        return {**super().save(), "place": place, "inferred": self.is_inferred}

    def _with_saved_parts(self, node: Node) -> Field:
        place = Place(*map(read_name, node["place"].entries(2)))
        node["place"].require(place.count(self.name) == 1, "name this column and another")
        field = replace(self, place=place, is_inferred=node["inferred"].of(bool))
        node["form"].require(not (field.is_latitude and field.form), "be empty for a latitude")
        return field
