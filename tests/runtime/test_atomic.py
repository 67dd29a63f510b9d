"""Outputs appear together or not at all, whatever the file system refuses."""

import errno
import os
from pathlib import Path

import pytest

from nearkin.runtime.atomic import AtomicWriter


def contents(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_text()
        for path in folder.rglob("*")
    }


def write(*paths):
    with AtomicWriter() as drafts:
        for path in paths:
            draft = drafts.add(path, folder=not path.suffix)
            (draft if path.suffix else draft / "part").write_text("new")


@pytest.fixture(params=["links", "no links"])
def refuse(request, monkeypatch):
    """Make the system refuse to rename a path, or to rename another onto it."""
    refused, replace = {}, os.replace

    def guarded(source, destination):
        if code := refused.get(Path(source)) or refused.get(Path(destination)):
            raise OSError(code, os.strerror(code))
        replace(source, destination)

    def no_link(*_):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "replace", guarded)
    if request.param == "no links":
        monkeypatch.setattr(os, "link", no_link)
    return refused.__setitem__


def test_if_one_output_cannot_be_replaced_none_is(tmp_path, refuse):
    paths = [tmp_path / name for name in ("a.csv", "fresh.csv", "bound.csv", "dir", "open.xlsx")]
    for path in paths[::2]:
        path.write_text("old")
    paths[3].mkdir()
    before = contents(tmp_path)
    refuse(paths[2], errno.EBUSY)
    refuse(paths[4], errno.EACCES)
    with pytest.raises(PermissionError, match=r"nothing was written. Close it.*open\.xlsx"):
        write(*paths)
    assert contents(tmp_path) == before


def test_a_mount_point_is_filled_in_place(tmp_path, refuse):
    (file := tmp_path / "out.csv").write_text("old")
    (folder := tmp_path / "volume").mkdir()
    refuse(file, errno.EBUSY)
    refuse(folder, errno.EBUSY)
    write(file, folder)
    assert contents(tmp_path) == {"out.csv": "new", "volume": False, "volume/part": "new"}


def test_an_output_has_the_rights_of_a_new_file(tmp_path, monkeypatch):
    # Windows gives a folder that is made with mode 0o700 owner-only rights, which files inherit.
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    write(out := tmp_path / "out.csv")
    (plain := tmp_path / "plain").touch()
    assert modes == [0o777]
    assert out.stat().st_mode == plain.stat().st_mode


def test_a_full_disk_names_the_destination(tmp_path):
    def fill():
        with AtomicWriter() as outer, AtomicWriter() as inner:
            inner.add(outer.add(tmp_path / "model.kin"))
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space") as caught:
        fill()
    assert caught.value.filename == str(tmp_path / "model.kin")
    assert not contents(tmp_path)


@pytest.fixture
def shared_file(tmp_path):
    """A file that another group than ours may write, and that anyone may read."""
    (path := tmp_path / "old.csv").write_text("old")
    if not hasattr(os, "chown"):
        pytest.skip("files have no groups here")
    groups = set(os.getgroups()) | ({12345} if os.geteuid() == 0 else set())
    groups.discard(path.stat().st_gid)
    if not groups:
        pytest.skip("the user has no second group")
    os.chown(path, -1, min(groups))
    path.chmod(0o664)
    return path


def test_a_replaced_file_keeps_its_group(shared_file):
    group = shared_file.stat().st_gid
    write(shared_file)
    assert shared_file.read_text() == "new"
    assert (shared_file.stat().st_gid, shared_file.stat().st_mode & 0o777) == (group, 0o664)


def test_a_group_that_cannot_be_kept_does_not_pass_its_rights_on(shared_file, monkeypatch):
    def not_allowed(*_):
        raise OSError(errno.EPERM, "not a member")

    monkeypatch.setattr(os, "chown", not_allowed)
    write(shared_file)
    assert shared_file.stat().st_mode & 0o777 == 0o644
