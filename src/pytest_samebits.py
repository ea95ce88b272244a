"""The pytest plugin. It stands outside the package so that pytest can start without importing NumPy."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from samebits.backends.protocol import Device

FORMAT = "samebits digests 1"

_DEVICE_FIXTURE = "samebits_device"
_CHECKING, _PINS = "_samebits_checking", "_samebits_pins"  # attributes of an item; pytest 6 has no stash


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("samebits")
    group.addoption("--samebits-check", action="store_true", help="check every launch for races and faults")
    group.addoption("--samebits-update", action="store_true", help="write the digests of samebits_digest")
    group.addoption(
        "--samebits-devices", metavar="NAMES", help="the devices of samebits_device; an absent one fails"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "samebits_unchecked: leave this test out of --samebits-check")
    if config.getoption("samebits_update") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Updater())


# Wrappers are of the older kind, since pluggy 1.0 knows no other and would keep pytest from starting.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    if not item.config.getoption("samebits_check") or item.get_closest_marker("samebits_unchecked"):
        yield
        return
    from samebits import CheckError
    from samebits.testing.races import Checking

    checking = vars(item)[_CHECKING] = Checking()
    # Nothing may be raised here, and what is left over belongs to a test that has failed already.
    with suppress(CheckError), checking.block():
        yield


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """After a test has passed, fail it for the findings of its threads and child processes."""
    if checking := vars(item).get(_CHECKING):
        checking.raise_uncaught()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    pytest_runtest_call(item)


# Devices


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _DEVICE_FIXTURE in metafunc.fixturenames:
        from samebits.device_kinds import KINDS

        chosen = metafunc.config.getoption("samebits_devices")
        names = chosen.split(",") if chosen else list(KINDS)
        metafunc.parametrize(_DEVICE_FIXTURE, names, indirect=True, ids=_device_id)


def _device_id(name: str) -> str:
    return f"on_{name}"


@pytest.fixture
def samebits_device(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Device]:
    """Each device in turn, as the default. A GPU outside `sb.devices()` is skipped unless it is named."""
    import samebits as sb
    from samebits.device_kinds import is_gpu

    is_optional = is_gpu(request.param) and not request.config.getoption("samebits_devices")
    try:
        device = sb.device(request.param)
    except sb.DeviceError as absence:
        if not is_optional:
            raise
        pytest.skip(absence.why)
    if is_optional and device not in sb.devices():
        pytest.skip(f"{device.name} is not among sb.devices(); --samebits-devices can name it")
    monkeypatch.setenv("SAMEBITS_DEVICE", device.name)  # for other threads, and child processes
    with device:
        yield device
    device.synchronize()


# Digests


@pytest.fixture
def samebits_digest(request: pytest.FixtureRequest) -> Callable[..., str]:
    """`samebits_digest(*values, name=None)` compares their fingerprint with one pinned beside the test."""
    import samebits as sb

    path, test = _file_for(request.node), _name_of(request.node)
    pins: dict[str, str] = vars(request.node).setdefault(_PINS, {})
    unnamed = 0

    def compare(*values: Any, name: str | None = None) -> str:
        __tracebackhide__ = True
        nonlocal unnamed
        if not values:
            pytest.fail("samebits_digest was given nothing to compare\nfix: pass it the test's results")
        unnamed += name is None
        key = f"{test} {name}" if name is not None else f"{test} #{unnamed}" if unnamed > 1 else test
        digest, stored = sb.fingerprint(*values), _read(path)
        pinned = (
            pins.setdefault(key, digest) if request.config.getoption("samebits_update") else stored.get(key)
        )
        if pinned is None:
            pytest.fail(
                f"{path.name} has no digest for {key!r}\nfix: run pytest --samebits-update, and commit it"
            )
        if pinned != digest:
            pytest.fail(
                f"the bits of {key!r} changed: the digest is {digest}, not {pinned}\n"
                f"fix: if that is meant, run pytest --samebits-update, and commit {path.name}"
            )
        return digest

    return compare


def _file_for(item: pytest.Item) -> Path:
    return Path(getattr(item, "path", None) or item.fspath).with_suffix(".digests.json")


def _name_of(item: pytest.Item) -> str:
    """The test's name in its file. All devices share it, since they must give the same bits."""
    name = "::".join(node.name for node in item.listchain() if isinstance(node, pytest.Class | pytest.Item))
    if not isinstance(item, pytest.Function) or _DEVICE_FIXTURE not in item.fixturenames:
        return name
    stem, _, ids = name.partition("[")
    device = _device_id(str(item.callspec.params[_DEVICE_FIXTURE]))
    others = f"-{ids[:-1]}-".replace(f"-{device}-", "-", 1)[1:-1]
    return f"{stem}[{others}]" if others else stem


def _read(path: Path) -> dict[str, str]:
    from samebits import FormatError

    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise FormatError(f"{path} is not JSON: {error}", fix="repair it, or delete it") from None
    found = stored.get("format") if isinstance(stored, dict) else None
    if found != FORMAT and str(found).startswith(FORMAT.rstrip("0123456789")):
        why = f"{path} is in the newer format {found!r}, and this samebits reads {FORMAT!r}"
        raise FormatError(why, fix="upgrade samebits")
    if found != FORMAT or type(stored.get("digests")) is not dict:
        raise FormatError(f"{path} is not in the format {FORMAT!r}", fix="repair it, or delete it")
    return dict(stored["digests"])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.when == "call" and report.passed and (pins := vars(item).get(_PINS)):
        vars(report)["samebits_pins"] = [str(_file_for(item)), pins]  # xdist sends this to the main process


class _Updater:
    """Gathers the digests of the tests that passed, and alone writes the files."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        path, pins = getattr(report, "samebits_pins", ("", {}))
        for key, digest in pins.items():
            self._seen[path][key].add(digest)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for name, seen in self._seen.items():
            path = Path(name)
            digests = _read(path)
            for key, (digest, *others) in seen.items():
                if others:
                    self._lines.append(
                        f"{path.name}: {key!r} is not pinned, since its runs gave different bits"
                    )
                    session.exitstatus = pytest.ExitCode.TESTS_FAILED
                elif digests.get(key) != digest:
                    self._lines.append(f"{path.name}: {'changed' if key in digests else 'added'} {key!r}")
                    digests[key] = digest
            if digests != _read(path):
                from samebits.files import replacing

                text = json.dumps({"format": FORMAT, "digests": dict(sorted(digests.items()))}, indent=2)
                with replacing(path) as draft:
                    draft.write_text(text + "\n", encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("samebits digests")
        for line in self._lines or ["no digest changed"]:
            terminalreporter.line(line)
