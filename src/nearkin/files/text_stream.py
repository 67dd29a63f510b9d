"""A text file, gzipped or not, as a stream of characters."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from nearkin.files import limits
from nearkin.files.options import Layout
from nearkin.files.source import Source
from nearkin.runtime.messages import FileError, quoted


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, and unpack it on the way if it is gzipped."""
    with path.open("rb") as stream:
        try:
            is_gzipped = stream.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzipped else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FileError(
                f"{path}: the gzip file is damaged or cut short ({error}). Get a new copy."
            ) from error


@contextmanager
def open_text(source: Source, layout: Layout) -> Iterator[IO[str]]:
    """Open the file with its line ends as they are, and fill in the encoding of `source`."""
    with open_bytes(source.path) as stream:
        if isinstance(stream, gzip.GzipFile):
            # Seeking unpacks the file without holding it, and stops at its end.
            size = stream.seek(limits.unpacked_limit(source.path) + 1)
            limits.check_unpacked(source.path, size)
            stream.seek(0)
        source.encoding = layout.encoding or _encoding(stream)
        stream.seek(0)
        remedy = layout.setting("encoding", "cp1250")
        if source.encoding == "cp1252" and layout.encoding is None:
            source.note(("read as Windows-1252; ", remedy, " would read another encoding"))
        try:
            text = io.TextIOWrapper(stream, source.encoding, newline="")
        except LookupError as error:
            problem = f"There is no text encoding {quoted(source.encoding)}. Name one as in "
            raise FileError(problem, remedy, ".") from error
        try:
            with text:
                yield text
        except UnicodeError as error:
            raise FileError(
                f"{source.path} is not {source.encoding.replace('_', '-')} text throughout. "
                "Save it in UTF-8, or name its encoding, as in ",
                layout.setting("encoding", "cp1252"),
                " or ",
                remedy,
                ".",
            ) from error


def _encoding(stream: IO[bytes]) -> str:
    # A file may be larger than memory. The loop keeps the cut from falling inside a character.
    data = bytearray(stream.read(limits.ENCODING_BYTES))
    while not data[-1:].isascii() and len(data) < limits.ENCODING_BYTES + 100_000:
        more = stream.read(2)
        if not more:
            break
        data += more
    # Tables are full of signs and codes, so no chunk is judged as prose: what decodes counts.
    match = from_bytes(
        bytes(data),
        steps=1,
        chunk_size=0,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        return "utf_8"
    return "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding


def read_line(stream: IO[str], source: Source) -> str:
    """Return the next line, without ever holding one that is past the limit."""
    line = stream.readline(limits.MAX_ROW_CHARACTERS + 1)
    if len(line) > limits.MAX_ROW_CHARACTERS:
        raise FileError(
            f"{source.path}: a line is longer than the limit of {limits.MAX_ROW_CHARACTERS:,} "
            "characters. Check that this is a table with one row a line."
        )
    return line


def read_lines(stream: IO[str], source: Source) -> Iterator[str]:
    """Yield the remaining lines."""
    return iter(partial(read_line, stream, source), "")
