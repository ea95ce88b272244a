import os
import shutil
from pathlib import Path

import pytest

from samebits.backends import cache


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBITS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def get(key, content):
    return cache.cached("test", key, lambda: content)


def test_an_entry_is_found_by_its_whole_key(directory):
    assert get(["ab", "c"], b"first") == b"first"
    assert get(["ab", "c"], b"second") == b"first"
    assert get(["a", "bc"], b"third") == b"third"
    assert cache.cached("other", ["ab", "c"], lambda: b"fourth") == b"fourth"


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(directory, damage):
    get(["key"], b"first")
    (entry,) = directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert get(["key"], b"second") == b"second"
    assert get(["key"], b"third") == b"second"


def test_the_entry_of_another_key_is_a_miss(directory):
    get(["one"], b"first")
    (one,) = directory.iterdir()
    get(["two"], b"second")
    (two,) = set(directory.iterdir()) - {one}
    shutil.copy(one, two)
    assert get(["two"], b"third") == b"third"


def test_an_edit_of_the_compiler_makes_a_miss(directory, tmp_path, monkeypatch):
    source = tmp_path / "package" / "passes" / "fold.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "_ROOT", tmp_path / "package")
    monkeypatch.setattr(cache, "_compiler_version", cache._compiler_version.__wrapped__)
    source.write_text("one")
    assert get(["key"], b"first") == get(["key"], b"second")
    source.write_text("two")
    assert get(["key"], b"third") == b"third"


def test_a_directory_that_cannot_be_written_is_no_error(directory):
    directory.write_text("a file is in the way")
    assert get(["key"], b"first") == b"first"
    assert get(["key"], b"second") == b"second"


def test_a_full_disk_leaves_no_draft(directory, monkeypatch):
    def write_half(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert get(["key"], b"first") == b"first"
    assert not list(directory.iterdir())


def test_the_oldest_entries_go_and_other_files_stay(directory, monkeypatch):
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "16K")
    directory.mkdir()
    (directory / "notes.txt").write_bytes(bytes(100_000))
    os.utime(directory / "notes.txt", (0, 0))
    for number in range(60):
        get([str(number)], bytes(1000))
        assert sum(entry.stat().st_size for entry in directory.glob("*.sbc")) <= 16 * 1024
    assert (directory / "notes.txt").exists()
    assert get(["59"], b"new") == bytes(1000)
    assert get(["0"], b"new") == b"new"


def test_size_zero_turns_the_cache_off(directory, monkeypatch):
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "0")
    get(["key"], b"first")
    assert not directory.exists()
