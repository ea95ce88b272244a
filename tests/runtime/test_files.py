import errno
import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from systems import KILLED, posix_files

from samebits import files, system


@pytest.fixture
def old(tmp_path):
    (tmp_path / "result.csv").write_text("old")
    return tmp_path / "result.csv"


def write(path, text="new"):
    with files.replacing(path) as draft:
        draft.write_text(text)


def names(directory):
    return sorted(os.listdir(directory))


def in_a_process(body, path, **options):
    script = f"import os, sys\nfrom samebits.files import replacing\nwith replacing(sys.argv[1]) as d: {body}"
    return subprocess.run([sys.executable, "-c", script, path], timeout=60, **options)


def test_the_old_file_stays_until_the_end(old):
    with files.replacing(old) as draft:
        draft.write_text("new")
        assert old.read_text() == "old"
    assert old.read_text() == "new" and names(old.parent) == [old.name]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_changes_nothing(old, error):
    with pytest.raises(error), files.replacing(old) as draft:
        draft.write_text("half")
        raise error
    assert old.read_text() == "old" and names(old.parent) == [old.name]


def test_any_later_write_removes_the_draft_of_a_killed_one(old):
    assert in_a_process("d.write_text('half'); os.kill(os.getpid(), 9)", old).returncode == KILLED
    assert old.read_text() == "old" and len(names(old.parent)) == 2
    write(old.with_name("other"))
    assert names(old.parent) == ["other", old.name]


def test_writers_at_once_leave_each_others_drafts_alone(old):
    texts = [letter * 5000 for letter in "abcd"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda text: write(old, text), texts * 30))
    assert old.read_text() in texts and names(old.parent) == [old.name]


@pytest.mark.parametrize("doubt", ["another host", "no locks"])
def test_where_a_lock_proves_nothing_only_old_drafts_go(old, monkeypatch, doubt):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, "not implemented")

    host = "0" * 8 if doubt == "another host" else files._HOST
    if doubt == "no locks":
        monkeypatch.setattr(system, "lock_file", unsupported)
    (draft := old.with_name(f".samebits-{host}-{'0' * 16}.draft")).touch()
    write(old)
    assert draft.exists()
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    write(old)
    assert not draft.exists()


@posix_files
def test_permissions_are_kept_and_never_wider(old):
    old.chmod(0o640)
    os.utime(old, (0, 0))
    with files.replacing(old) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o640
    assert stat.S_IMODE(old.stat().st_mode) == 0o640 and old.stat().st_mtime > 0
    write(old.with_name("new"))
    old.with_name("plain").touch()
    assert old.with_name("new").stat().st_mode == old.with_name("plain").stat().st_mode


def test_a_read_only_file_is_not_replaced(old, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # the superuser may write any file
    with pytest.raises(PermissionError):
        write(old)
    assert old.read_text() == "old"


@posix_files
@pytest.mark.parametrize("name", ["result.csv", "absent.csv"])
def test_links_are_followed(old, name, monkeypatch):
    (links := old.with_name("links")).mkdir()
    (links / "first").symlink_to("second")
    (links / "second").symlink_to(f"../{name}")
    monkeypatch.chdir(links)
    write("first")
    assert old.with_name(name).read_text() == "new" and all(link.is_symlink() for link in links.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="a whole path may have only 260 characters")
def test_the_longest_name(tmp_path):
    write(path := tmp_path / ("x" * 255))
    assert path.read_text() == "new"


@pytest.mark.parametrize("name, code", [("", errno.EISDIR), ("no/file", errno.ENOENT)])
def test_what_cannot_be_written(tmp_path, name, code):
    with pytest.raises(OSError) as raised:
        write(tmp_path / name)
    assert raised.value.errno == code and not names(tmp_path)


@posix_files
def test_a_loop_of_links(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError) as raised:
        write(tmp_path / "loop")
    assert raised.value.errno == errno.ELOOP and names(tmp_path) == ["loop"]


def test_a_reader_only_delays_a_writer(old):
    with old.open() as reader:
        (closer := threading.Timer(0.05, reader.close)).start()
        write(old)
        closer.join()
    assert old.read_text() == "new"


def test_the_null_device_takes_anything():
    write(os.devnull)
    assert not os.path.isfile(os.devnull)


@posix_files
def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write(pipe)
    assert os.read(reader, 10) == b"new" and pipe.is_fifo()
    os.close(reader)


@posix_files
def test_standard_output_is_continued_even_if_it_is_a_file(old):
    with old.open("a") as log:
        in_a_process("d.write_text(', new')\nprint(', more')", "/dev/stdout", stdout=log)
    assert old.read_text() == "old, new, more\n"
    assert in_a_process("d.write_text('piped')", "/dev/stdout", capture_output=True).stdout == b"piped"
