"""The cache as whole programs meet it. Its parts are in runtime/test_cache.py."""

from systems import KILLED
from typer.testing import CliRunner

from samebits.backends import cache
from samebits.cli import app


def test_writers_in_parallel_under_a_size_limit(python, tmp_path):
    script = """
        from multiprocessing import Process
        from samebits.backends.cache import cached

        def write():
            for turn in range(300):
                content = bytes([turn % 50]) * 20_000
                assert cached("test", [str(turn % 50)], lambda: content) == content

        if __name__ == "__main__":
            for writer in (writers := [Process(target=write) for _ in range(4)]):
                writer.start()
            print([writer.join() or writer.exitcode for writer in writers])
    """
    directory = tmp_path / "cache"
    assert python(script, SAMEBITS_CACHE_DIR=str(directory), SAMEBITS_CACHE_SIZE="400K") == "[0, 0, 0, 0]"
    # Each writer may be an eighth of the limit ahead of its last look.
    assert 0 < sum(file.stat().st_size for file in directory.iterdir()) <= 400 * 1024 * (1 + 4 / 8)


def test_a_kill_in_mid_write_and_damaged_entries_cost_only_a_compile(python, tmp_path):
    directory = tmp_path / "cache"
    killed = """
        import pathlib

        def write_half(path, content):
            with open(path, "wb") as file:
                file.write(content[: len(content) // 2])
            os.kill(os.getpid(), 9)

        added(1), added(2)
        pathlib.Path.write_bytes = write_half
        added(3)
    """
    python(killed, status=KILLED, SAMEBITS_CACHE_DIR=str(directory))
    *_, first, second = sorted(cache.entries(directory), key=lambda entry: entry[1])
    (draft,) = directory.glob("*.draft")
    first[2].write_bytes(second[2].read_bytes())
    second[2].write_bytes(second[2].read_bytes()[:-9])
    assert python("print(added(1), added(2), added(3))", SAMEBITS_CACHE_DIR=str(directory)) == "1 2 3"
    assert not draft.exists()


def test_a_helper_edited_in_another_module_takes_effect(python, tmp_path):
    script = """
        import physics

        @sb.kernel
        def apply(x):
            x[0] = physics.force(x[0])

        apply.launch(x := np.full(1, 10), threads=1)
        print(x[0])
    """
    helper = "import samebits as sb\n@sb.func\ndef force(v):\n    return v {} 3\n"
    for operator, result in [("+", "13"), ("*", "30")]:
        (tmp_path / "physics.py").write_text(helper.format(operator))
        assert python(script, PYTHONDONTWRITEBYTECODE="1") == result


def test_the_command_counts_and_clears_only_entries(tmp_path, monkeypatch):
    def command(name):
        result = CliRunner().invoke(app, ["cache", name])
        assert result.exit_code == 0
        return result.output

    monkeypatch.setenv("SAMEBITS_CACHE_DIR", str(directory := tmp_path / "cache"))
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "1M")
    assert command("info") == f"Directory: {directory}\n0 entries, 0 of 1,048,576 bytes\n"
    for key in "ab":
        cache.cached("test", [key], lambda: bytes(968))
    (directory / "notes.sbc").write_text("mine")
    assert "2 entries, 2,000 of" in command("info")
    assert command("clear") == "Removed 2 entries\n"
    assert [file.name for file in directory.iterdir()] == ["notes.sbc"]
