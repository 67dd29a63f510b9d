"""Which two columns are a place: those declared so, and those whose names and ranges say so."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from nearkin.runtime.messages import InputError, Setting, counted, quoted
from nearkin.table.columns import Column, as_label
from nearkin.table.fields import Kinds, Typed, number_text, short
from nearkin.table.notation import Reason
from nearkin.table.places import Coordinate, Pairing, Place
from nearkin.table.policy import Parts, Wording
from nearkin.table.reader import Reader

# The longer spellings come first, and two common misspellings are among them.
_LATITUDE = re.compile("latt?itude|lat")
_LONGITUDE = re.compile("longt?itude|long|lng|lon")
# In degrees. Where no other row is so near to (0, 0), that point is taken for a stand-in.
_OPEN_SEA = 10

# What stands before and after the word for a coordinate in a column's name.
Affixes = tuple[str, str]


# Declarations


def kind_name(declared: Any) -> str | None:
    """The name of the kind in what `kinds` says of a column, if it is given by name."""
    named = declared.get("kind") if isinstance(declared, Mapping) else declared
    return named if isinstance(named, str) else None


def by_column(kinds: Kinds | None) -> Kinds | None:
    """`kinds`, with the declaration of a pair given to each of its two columns.

    A column that is also ignored stays so, which leaves the other one a plain number.
    """
    if not isinstance(kinds, Mapping):
        return kinds
    pairs = [key for key, declared in kinds.items() if _is_pair(key, declared)]
    expanded = {key: declared for key, declared in kinds.items() if key not in pairs}
    # Two columns that are each declared a place, as in `kinds_`, are paired by their names.
    singles = [key for key in expanded if isinstance(kinds[key], str) and kinds[key] == "place"]
    for place in named_places(singles):
        for name in place:
            expanded[name] = {"kind": Coordinate.kind, "pair": tuple(place)}
    for pair in pairs:
        place = checked_place(pair, Setting("kinds"))
        for name in place:
            own = _as_dict(expanded.get(name))
            if kind_name(own) == "ignore":
                continue
            if own.get("kind") is not None and own.get("pair") != place:
                raise InputError(f"Column {name!r} is given two kinds. Keep one.", column=name)
            declared = _as_dict(kinds[pair]) | own | {"kind": Coordinate.kind, "pair": tuple(place)}
            declared.pop("inferred", None)
            expanded[name] = declared
    return expanded


def _as_dict(declared: Any) -> dict[str, Any]:
    return dict(declared) if isinstance(declared, Mapping) else {"kind": declared}


def _is_pair(key: Hashable, declared: Any) -> bool:
    """A tuple may also be one column's name, whose own declaration then names its pair."""
    has_own_pair = isinstance(declared, Mapping) and "pair" in declared
    return isinstance(key, tuple) and kind_name(declared) == Coordinate.kind and not has_own_pair


def checked_place(names: Any, wanted_by: Setting) -> Place:
    """Two column names as a place. Many swapped pairs are possible places, so the names count."""
    if not isinstance(names, tuple | list) or len(names) != 2 or names[0] == names[1]:
        raise InputError(
            wanted_by,
            f" needs two columns for a place, the latitude and the longitude; got {short(names)}.",
        )
    swapped = Place(names[1], names[0])
    if swapped in named_places(names):
        raise InputError(
            wanted_by,
            f" has the longitude {names[0]!r} first. Put the latitude first: {swapped}.",
            column=names[0],
        )
    return Place(*names)


def take_pairing(name: Hashable, parts: dict[str, Any]) -> Pairing | None:
    """Remove from a coordinate's declaration what says which place it belongs to."""
    if "pair" not in parts:
        return None
    place = checked_place(parts.pop("pair"), Setting("kinds"))
    if name not in place:
        raise InputError(f"Column {name!r} is not one of its own pair, {place!r}.", column=name)
    return Pairing(place, bool(parts.pop("inferred", False)))


# Inference


def named_places(names: Iterable[Hashable]) -> Iterator[Place]:
    """The pairs whose names differ only in a word for the latitude and one for the longitude."""
    texts = [name for name in names if isinstance(name, str)]
    longitudes = _by_affixes(texts, _LONGITUDE)
    for affixes, latitudes in _by_affixes(texts, _LATITUDE).items():
        if len(latitudes) == len(longitudes.get(affixes, ())):
            yield from map(Place, latitudes, longitudes[affixes])


def _by_affixes(names: list[str], word: re.Pattern[str]) -> dict[Affixes, list[str]]:
    """Shortest first, so that `lat` meets `lon` in a table that also spells both out."""
    found = defaultdict(list)
    for name in sorted(names, key=len):
        lower = name.lower()
        for match in word.finditer(lower):
            if not _runs_on(name[match.end() - 1 : match.end() + 1]):
                before = lower[: match.start()]
                found[before, lower[match.end() :].rstrip("_")].append(name)
    return found


def _runs_on(letters: str) -> bool:
    """Whether a word goes on after its seeming last letter, as `lat` does in `late`."""
    return len(letters) == 2 and letters.isalpha() and (letters.isupper() or letters[1].islower())


def with_places(columns: Iterable[Typed], reader: Reader) -> list[Typed]:
    """Columns that have been read, with the declared places checked and the others found."""
    typed = {field.name: (field, column) for field, column in columns}
    _settle_declared(typed, reader)
    free = [
        name
        for name, (field, _) in typed.items()
        if field.reason is Reason.NUMBERS and field.is_used and name not in reader.roles.values()
    ]
    for place in named_places(free):
        if not any(isinstance(typed[name][0], Coordinate) for name in place):
            typed.update(_inferred(place, typed, reader))
    return list(typed.values())


def _settle_declared(typed: dict[Hashable, Typed], reader: Reader) -> None:
    """Refuse impossible values. A coordinate whose partner is left out becomes a plain number."""
    members = defaultdict(list)
    for field, column in typed.values():
        if isinstance(field, Coordinate):
            members[field.place].append((field, column))
    for place, pair in members.items():
        has_role = any(name in reader.roles.values() for name in place)
        is_whole = len(pair) == 2 and all(field.is_used for field, _ in pair) and not has_role
        for field, column in pair:
            if is_whole:
                _check_values(field, column, reader.policy.wording)
            else:
                typed[field.name] = (field.as_number(), column)


def _check_values(field: Coordinate, column: Column, wording: Wording) -> None:
    impossible = field.impossible_values(column)
    if len(impossible) == len(column) - column.n_missing:
        remedy: Parts = ("Nor is any other. Are these degrees, with the latitude named first?",)
    elif len(impossible) and field.is_strict:
        coerce = wording.setting(field, column, "coerce", True)
        cells = counted(len(impossible), "cell")
        remedy = (f"Correct it, or give up {cells} as missing with ", coerce, ".")
    else:
        return
    raise wording.error(column, as_label(impossible[0]), field.problem, *remedy)


def _inferred(place: Place, typed: dict[Hashable, Typed], reader: Reader) -> dict[Hashable, Typed]:
    """The two columns as a place, or nothing if either holds a value that no place has."""
    pair: dict[Hashable, Typed] = {}
    for name in place:
        number, column = typed[name]
        field = Coordinate(
            name, notation=number.notation, reason=number.reason, place=place, is_inferred=True
        )
        impossible = field.impossible_values(column)
        if len(impossible):
            if reader.policy.has_notices:
                why = f"{number_text(impossible[0])} {field.problem.removesuffix('.')}"
                reader.note(column, f"kept {quoted(place)} as two numbers: {why}")
            return {}
        pair[name] = (field.learned(column), column)
    if reader.cleans:
        _note_stand_ins(place, pair, reader)
    return pair


def _note_stand_ins(place: Place, pair: dict[Hashable, Typed], reader: Reader) -> None:
    """Programs write (0, 0) for an address that they could not find. It is a real point too."""
    sizes = np.maximum(*(np.abs(column.numbers()) for _, column in pair.values()))
    n_zeros = int(np.count_nonzero(sizes == 0))
    others = sizes[sizes > 0]
    if n_zeros > 1 and len(others) and others.min() > _OPEN_SEA:
        field, column = pair[place.latitude]
        remedy: Parts = ("empty those cells",)
        # A file's option would reach the zeros of every column.
        if reader.policy.given is None:
            setting = reader.policy.wording.setting(field, column, "holes", ("0",))
            remedy = ("make it missing, as ", setting, " does")
        reader.note(
            column,
            f"found {counted(n_zeros, 'row')} with {quoted(place)} at 0,0, far from all others; "
            "if that stands for an unknown place, ",
            *remedy,
        )
