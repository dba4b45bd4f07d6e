import os

import pytest

from ssljax._base.files import write_atomically


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")

    def write():
        with write_atomically(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with write_atomically(link) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
        file.write(b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.parametrize(("name", "cause"), [("no/file", "not exist"), (".", "folder")])
def test_names_why_a_path_cannot_be_written(tmp_path, name, cause):
    with pytest.raises(OSError, match=cause), write_atomically(tmp_path / name):
        pass


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="Only Linux has such files.")
def test_a_kill_would_find_nothing_to_leave_behind(tmp_path):
    with write_atomically(tmp_path / "model") as file:
        file.write(b"new")
        assert not list(tmp_path.iterdir())
    assert (tmp_path / "model").read_bytes() == b"new"
