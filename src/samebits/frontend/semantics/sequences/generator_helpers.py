"""Python's built-ins for items that come at run time, as from a helper that yields. They are kernel code."""

from typing import Any


def enumerated(items: Any, count: Any) -> Any:
    for item in items:
        yield count, item
        count += 1


def mapped(items: Any, passes: Any, element: Any) -> Any:
    for item in items:
        if passes(item):
            yield element(item)


def added(items: Any, total: Any) -> Any:
    for item in items:
        total = total + item
    return total


def has_truth(items: Any, wanted: Any) -> Any:
    for item in items:
        if bool(item) == wanted:
            return True
    return False
