import os
import stat

import pytest

from pyro_dropout._core.atomic import atomic_write

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError, ValueError])
def test_a_failed_write_leaves_the_earlier_file_and_no_litter(tmp_path, fault):
    path = tmp_path / "model.pdo"
    path.write_bytes(b"earlier")
    with pytest.raises(fault), atomic_write(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_bytes() == b"earlier"
        raise fault
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


@posix
def test_permissions_are_those_of_an_ordinary_write(tmp_path):
    plain, path = tmp_path / "plain", tmp_path / "atomic"
    plain.write_bytes(b"")
    with atomic_write(path) as file:
        file.write(b"one")
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    with atomic_write(path) as file:
        file.write(b"two")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert path.read_bytes() == b"two"


@posix
def test_a_link_stays_a_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert real.read_bytes() == b"new"


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(pipe) as file:
        file.write(b"through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)
    assert pipe.is_fifo()


def test_an_error_names_the_users_path(tmp_path):
    path = tmp_path / "nowhere" / "model.pdo"
    with pytest.raises(FileNotFoundError) as caught, atomic_write(path):
        pass
    assert caught.value.filename == str(path)
