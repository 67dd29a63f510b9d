"""Former names of what fields, schemas and rows now do themselves."""

from typing import Any

from nearkin.runtime.state import Node
from nearkin.table.fields import Field
from nearkin.table.rows import Rows
from nearkin.table.rows import read_codes as read_codes
from nearkin.table.rows import read_sets as read_sets
from nearkin.table.schema import Schema

write_field, write_rows, read_schema = Field.save, Rows.save, Schema.load


def read_field(node: Node, kinds: Any = None) -> Field:
    if kinds:
        node["kind"].choice(kinds)
    return Field.load(node)


def read_rows(node: Node, schema: Schema) -> Rows:
    return schema.load_rows(node)
