"""Atomic writing: outputs are drafted beside their destinations, then renamed all or none."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

_PREFIX = ".nearkin-"
_OUT_OF_SPACE = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


class AtomicWriter:
    """A context that puts its drafts in place on success, and otherwise changes nothing.

    An `OSError` that arises in it names the destination, not the draft.
    """

    def __init__(self) -> None:
        self._paths: dict[Path, Path] = {}  # for each draft, the path that the user gave

    def add(self, path: Path, *, folder: bool = False) -> Path:
        """Return where to write the file, or to fill the folder, that is to become `path`.

        The draft has the same name, in a hidden folder of its own that may hold scratch files.
        """
        destination = _real(path)
        name = str(path)
        if not destination.parent.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist. Create it", name)
        if destination.exists():
            if folder and (not destination.is_dir() or any(destination.iterdir())):
                raise OSError(errno.EEXIST, "it exists already. Name a new or empty folder", name)
            if not folder and not destination.is_file():
                raise OSError(errno.EISDIR, "it is a folder or a device. Name a file", name)
            if not os.access(destination, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only. Choose another name", name)
        # Not mkdtemp: on Windows, what is made in its folder keeps owner-only rights for good.
        scratch = destination.with_name(_PREFIX + secrets.token_hex(8))
        try:
            scratch.mkdir()
        except OSError as error:
            problem = f"cannot write in its folder ({error.strerror}). Choose another"
            raise OSError(error.errno, problem, name) from error
        draft = scratch / (destination if folder else path).name
        self._paths[draft] = path
        with suppress(OSError):  # Some file systems have no modes.
            scratch.chmod(scratch.stat().st_mode & ~0o077)
        if folder:
            draft.mkdir()
        return draft

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                self._put_in_place()
            elif isinstance(error, OSError):
                self._name_destination(error)
        finally:
            for draft in self._paths:
                shutil.rmtree(draft.parent, ignore_errors=True)

    def _put_in_place(self) -> None:
        for draft, path in self._paths.items():
            with _blaming(path):
                _prepare(draft, _real(path))
        with ExitStack() as undo:
            for draft, path in self._paths.items():
                with _blaming(path):
                    _install(draft, _real(path), undo)
            undo.pop_all()

    def _name_destination(self, error: OSError) -> None:
        if error.filename is None and error.errno in _OUT_OF_SPACE and self._paths:
            error.filename = " or ".join(map(str, self._paths.values()))
        for draft, path in self._paths.items():
            if str(error.filename).startswith(str(draft.parent)):
                error.filename = str(path)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Reword an `OSError` so that it names this destination, and says that nothing changed."""
    try:
        yield
    except OSError as error:
        problem = f"{error.strerror or error}, so nothing was written"
        if isinstance(error, PermissionError):
            problem += ". Close it if a program has it open"
        raise OSError(error.errno, problem, str(path)) from error


def _real(path: Path) -> Path:
    """Follow links, so that a link stays a link."""
    return Path(os.path.realpath(path))


def _prepare(draft: Path, destination: Path) -> None:
    if draft.is_dir():
        for left in list(draft.rglob(_PREFIX + "*")):  # by a worker that died while writing
            shutil.rmtree(left)
    else:
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
    if destination.exists():
        _copy_access(destination, draft)


def _copy_access(old: Path, draft: Path) -> None:
    """Give the draft the owner, group and mode of what it replaces, as far as that is allowed."""
    wanted = old.stat()
    if hasattr(os, "chown"):  # Windows has none.
        for owner, group in (-1, wanted.st_gid), (wanted.st_uid, -1):
            with suppress(OSError):
                os.chown(draft, owner, group)
    mode = stat.S_IMODE(wanted.st_mode)
    if draft.stat().st_gid != wanted.st_gid:
        # Another group must not inherit the old one's rights, so it gets what anyone had.
        mode = (mode & ~stat.S_IRWXG) | (mode & stat.S_IRWXO) << 3
    draft.chmod(mode)


def _install(draft: Path, destination: Path, undo: ExitStack) -> None:
    """Put a draft in place, and leave on `undo` what restores the state before."""
    old = draft.with_name(secrets.token_hex(8))
    if destination.is_dir() and any(destination.iterdir()):  # filled since it was claimed
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
    try:
        if destination.exists():
            try:  # With a second link, the name is never without a file.
                os.link(destination, old)
            except OSError:
                destination.replace(old)
                undo.callback(old.replace, destination)
            else:
                draft.replace(destination)
                undo.callback(old.replace, destination)
                return
        draft.replace(destination)
        undo.callback(destination.replace, draft)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EXDEV):
            raise
        _fill_mount_point(draft, destination, undo)


def _fill_mount_point(draft: Path, destination: Path, undo: ExitStack) -> None:
    """A file or folder that is mounted, as in a container, can be written but not replaced."""
    if draft.is_dir():
        for entry in draft.iterdir():
            undo.callback(_remove, destination / entry.name)
            shutil.move(entry, destination)
    else:
        old = shutil.copyfile(destination, draft.with_name(secrets.token_hex(8)))
        undo.callback(shutil.copyfile, old, destination)
        shutil.copyfile(draft, destination)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
