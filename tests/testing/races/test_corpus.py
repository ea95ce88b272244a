"""Every faulty kernel gives its kind and lines, and no repaired twin gives anything."""

import inspect
import re

import pytest
from testing.races import corpus

import samebits as sb


def marks(kernel):
    functions = [kernel, corpus.bump] if "bump" in kernel.__wrapped__.__code__.co_names else [kernel]
    for function in functions:
        lines, start = inspect.getsourcelines(function.__wrapped__)
        for number, line in enumerate(lines, start):
            if mark := re.search(r"  # (\w+)$", line):
                yield mark[1], number


@pytest.mark.parametrize("name", corpus.CORPUS)
def test_the_fault_is_found(name):
    kernel, make_arguments, options = corpus.CORPUS[name]
    arguments = make_arguments()
    report = sb.check(kernel, *arguments, False, **options)
    assert not report.ok
    assert {(f.kind, line) for f in report.findings for line in f.lines} == set(marks(kernel)), str(report)
    assert sb.fingerprint(*arguments) == sb.fingerprint(*make_arguments())


@pytest.mark.parametrize("name", corpus.CORPUS)
def test_the_twin_is_clean(name):
    kernel, make_arguments, options = corpus.CORPUS[name]
    report = sb.check(kernel, *make_arguments(), True, **options)
    assert report.ok, str(report)
