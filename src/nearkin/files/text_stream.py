"""A text file, gzipped or not, as a stream of characters."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from nearkin.files.limits import check_unpacked
from nearkin.files.options import Layout
from nearkin.runtime.messages import FileError, quoted

_SAMPLE_BYTES = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as stream:
        try:
            packed = stream.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if packed else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FileError(
                f"{path}: the gzip file is damaged or cut short ({error}). Get a new copy."
            ) from error


def survey(path: Path, layout: Layout) -> str:
    """Check the unpacked size before any of the file is kept, and return its encoding."""
    sample = b""
    with _open_bytes(path) as stream:
        while piece := stream.read(_SAMPLE_BYTES):
            check_unpacked(path, stream.tell())
            # ASCII says nothing about the encoding, and the first accent may come late.
            if not sample and not piece.isascii():
                # A line ends between characters, but for UTF-16, in which the piece does.
                sample = piece if 0 in piece[:100] else piece + stream.readline(_SAMPLE_BYTES)
    if layout.encoding is not None:
        return layout.encoding
    # Tables are full of signs and codes, so what decodes counts, not how much it looks like prose.
    matches = from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=10.0, preemptive_behaviour=False
    )
    fitting = {encoding for match in matches for encoding in match.could_be_from_charset}
    encoding = next((encoding for encoding in _ENCODINGS if encoding in fitting), None)
    if encoding is None:
        raise _undecodable(path, "UTF-8, UTF-16 or Windows-1252", layout)
    return "utf_8_sig" if sample.startswith(codecs.BOM_UTF8) else encoding


@contextmanager
def open_text(path: Path, encoding: str, layout: Layout) -> Iterator[IO[str]]:
    """Open the file with its line ends as they are."""
    with _open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, newline="")
        except LookupError as error:
            raise FileError(
                f"There is no text encoding {quoted(encoding)}. "
                "Give --encoding a name such as utf-8, utf-16 or cp1250."
            ) from error
        try:
            with text:
                yield text
        except UnicodeError as error:
            raise _undecodable(path, encoding.replace("_", "-"), layout) from error


def _undecodable(path: Path, tried: str, layout: Layout) -> FileError:
    return FileError(
        f"{path} is not {tried} text throughout. Save it as CSV in UTF-8, or name its encoding, "
        f"as in --encoding {layout.prefix}cp1250."
    )
