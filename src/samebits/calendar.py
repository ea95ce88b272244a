"""Dates from UTC seconds since 1970, in the proleptic Gregorian calendar, with no leap seconds.

Each function takes a number or an array, inside `sb.jit` or outside. The year before 1 is 0.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from samebits.science.arguments import numeric
from samebits.tracing import require

__all__ = ["day", "day_of_year", "hour", "is_leap_year", "julian_day", "minute", "month", "second", "year"]


def __dir__() -> list[str]:
    return __all__


_DAY = 86_400
_DAYS_IN_400_YEARS = 146_097
_DAYS_IN_4_YEARS = 1461
_DAYS_FROM_MARCH_0000_TO_1970 = 719_468
_DAYS_FROM_MARCH_TO_JANUARY = 306
_JULIAN_DAY_OF_1970 = 2_440_587.5
_MOST_SECONDS = 2.0**53
_of_times = numeric(1, lambda t: (0,))


class _Date(NamedTuple):
    """A date in years that start on 1 March, so that a leap day comes last. Days and months count from 0."""

    year: Any
    day: Any

    @property
    def month(self) -> Any:
        return (5 * self.day + 2) // 153  # from March on, every five months have 153 days

    @property
    def is_in_next_year(self) -> Any:
        return self.day >= _DAYS_FROM_MARCH_TO_JANUARY


def _checked(t: Any) -> Any:
    t = t.astype(np.float64)
    why = "sb.calendar: the time is {value}{element}"
    return require(abs(t) < _MOST_SECONDS, why, "pass finite seconds since 1970, below 2**53", t)


def _seconds(t: Any) -> Any:
    return np.floor(_checked(t)).astype(np.int64)


def _date(t: Any) -> _Date:
    """Counted in quarter days, centuries are all equally long, and so are the years of a century."""
    quarters = 4 * (_seconds(t) // _DAY + _DAYS_FROM_MARCH_0000_TO_1970) + 3
    century, quarters = quarters // _DAYS_IN_400_YEARS, quarters % _DAYS_IN_400_YEARS | 3
    return _Date(100 * century + quarters // _DAYS_IN_4_YEARS, quarters % _DAYS_IN_4_YEARS // 4)


def _is_leap(year: Any) -> Any:
    return (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))


@_of_times
def year(t: Any) -> Any:
    """The year. The one before 1 is 0.

    >>> print(sb.calendar.year(np.array([-1, 0, 1_000_000_000])))
    [1969 1970 2001]
    """
    date = _date(t)
    return date.year + date.is_in_next_year


@_of_times
def month(t: Any) -> Any:
    """The month, from 1 to 12.

    >>> print(sb.calendar.month(np.array([0, 30, 31]) * 86_400))
    [1 1 2]
    """
    return (_date(t).month + 2) % 12 + 1


@_of_times
def day(t: Any) -> Any:
    """The day of the month, from 1.

    >>> print(sb.calendar.day(np.array([0, 30, 31]) * 86_400))
    [ 1 31  1]
    """
    date = _date(t)
    return date.day - (153 * date.month + 2) // 5 + 1


@_of_times
def hour(t: Any) -> Any:
    """The hour of the day, from 0 to 23.

    >>> print(sb.calendar.hour(np.array([-1, 0, 7200])))
    [23  0  2]
    """
    return _seconds(t) % _DAY // 3600


@_of_times
def minute(t: Any) -> Any:
    """The minute of the hour, from 0 to 59.

    >>> print(sb.calendar.minute(np.array([59, 60, 3600])))
    [0 1 0]
    """
    return _seconds(t) % 3600 // 60


@_of_times
def second(t: Any) -> Any:
    """The whole seconds, from 0 to 59.

    >>> print(sb.calendar.second(np.array([1.9, 59.0, 60.0])))
    [ 1 59  0]
    """
    return _seconds(t) % 60


@_of_times
def day_of_year(t: Any) -> Any:
    """The day of the year, which is 1 on 1 January.

    >>> print(sb.calendar.day_of_year(np.array([0, 364, 365]) * 86_400))
    [  1 365   1]
    """
    date = _date(t)
    before_march = 31 + 28 + _is_leap(date.year)
    return date.day + 1 + np.where(date.is_in_next_year, -_DAYS_FROM_MARCH_TO_JANUARY, before_march)


@_of_times
def is_leap_year(t: Any) -> Any:
    """Whether the year has a 29 February.

    >>> t = np.array(["1900", "2000", "2023", "2024"], "datetime64[s]").astype(np.int64)
    >>> print(sb.calendar.is_leap_year(t))
    [False  True False  True]
    """
    return _is_leap(year(t))


@_of_times
def julian_day(t: Any) -> Any:
    """The astronomers' count of days, with its fraction: noon on 1 January 2000 is 2451545.0.

    >>> print(sb.calendar.julian_day(946_728_000))
    2451545.0
    """
    return _checked(t) / _DAY + _JULIAN_DAY_OF_1970
