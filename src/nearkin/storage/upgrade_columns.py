"""Format 1's columns, which had no notation: a command kept its file's among the extras."""

from collections.abc import Iterator
from typing import Any

from nearkin.runtime.state import Node

_TYPING = "nearkin.columns"
_FIELD = {"name", "kind", "levels", "form", "empty"}


def upgrade_columns(document: Node, metric: Node) -> None:
    """Give each field its notation. A frame's labels were matched exactly, and still are."""
    notations = {}
    if _TYPING in document["extras"].of(dict):
        typing = document["extras"][_TYPING]
        notations = {
            column["name"].of(str): _notation(column, typing)
            for column in typing["columns"].entries()
        }
        del document["extras"].data[_TYPING]
    for field in _fields(document["model"].data):
        own = notations.get(field["name"]) if isinstance(field["name"], str) else None
        field.update(period=None, notation=own or {"spellings": "files"}, reason="declared")


def _fields(data: Any) -> Iterator[dict[str, Any]]:
    """Those of the metric, and of the group and the time."""
    if isinstance(data, dict) and data.keys() == _FIELD:
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _fields(item)


def _notation(column: Node, typing: Node) -> dict[str, Any]:
    def texts(node: Node) -> list[str]:
        return [entry.of(str) for entry in node.entries()]

    form, holes, not_holes = column["form"].of(str), texts(typing["holes"]), typing["not_holes"]
    notation: dict[str, Any] = {
        "unit": column["unit"].data,
        "set_separator": column["separator"].data,
        "coerce": column["coerce"].data,
        "spellings": "files" if typing["merge_labels"].of(bool) else "exact",
    }
    if form == "number":
        notation.update(decimal=column["convention"].data, separator=typing["separator"].data or "")
    elif form == "date":
        notation.update(date_order=column["convention"].data)
    elif form in ("label", "code", "prose", "set"):
        kept = {*texts(not_holes), *texts(column["labels"])}
        holes += [word for word in texts(typing["text_holes"]) if word not in kept]
        notation.update(not_holes=texts(not_holes))
    return {**notation, "holes": holes}
