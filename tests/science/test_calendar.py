"""sb.calendar against `datetime` and NumPy's dates."""

import datetime

import numpy as np
import pytest

import samebits as sb

EPOCH = datetime.datetime(1970, 1, 1)
PARTS = ("year", "month", "day", "hour", "minute", "second", "day_of_year", "is_leap_year")


@sb.jit
def parts(t):
    return tuple(getattr(sb.calendar, name)(t) for name in PARTS)


def by_datetime(seconds):
    when = EPOCH + datetime.timedelta(seconds=seconds)
    is_leap = (datetime.date(when.year, 3, 1) - datetime.date(when.year, 2, 28)).days == 2
    return (*when.timetuple()[:6], when.timetuple().tm_yday, is_leap)


def test_the_turns_of_every_year_and_random_times_agree_with_datetime(device):
    turns = [datetime.datetime(year, month, 1) for year in range(1, 10_000) for month in (1, 3)]
    starts = np.array([(turn - EPOCH) // datetime.timedelta(seconds=1) for turn in turns])
    last = (datetime.datetime.max - EPOCH) // datetime.timedelta(seconds=1)
    anywhere = np.random.default_rng(0).integers(starts[0], last, 5000)
    t = np.concatenate([starts, starts[1:] - 1, anywhere, [last]])
    expected = np.array([by_datetime(seconds) for seconds in t.tolist()])
    with sb.device(device):
        assert np.array_equal(np.stack(parts(t + 0.75), axis=1), expected)


def test_every_day_from_year_1_to_9999():
    days = np.arange("0001-01-01", "10000-01-01", dtype="datetime64[D]")
    years, months = days.astype("datetime64[Y]"), days.astype("datetime64[M]")
    found = dict(zip(PARTS, parts(days.astype(np.int64) * 86_400), strict=True))
    assert np.array_equal(found["year"], years.astype(int) + 1970)
    assert np.array_equal(found["month"], months.astype(int) % 12 + 1)
    assert np.array_equal(found["day"], (days - months).astype(int) + 1)
    assert np.array_equal(found["day_of_year"], (days - years).astype(int) + 1)


def test_numbers_lists_and_narrow_types():
    assert [sb.calendar.year(t) for t in (0, -1, -1e-9, np.int32(2**31 - 1))] == [1970, 1969, 1969, 2038]
    assert sb.calendar.hour([0, 3600, -1]).tolist() == [0, 1, 23]
    assert sb.calendar.day(np.datetime64("2024-02-29")) == 29
    assert sb.calendar.year(-62_135_596_801) == 0
    assert sb.calendar.is_leap_year(951_782_400).dtype == bool


def test_julian_days(device):
    t = np.array([0, 946_728_000, -210_866_760_000, 946_749_600])
    assert sb.calendar.julian_day(t, device=device).tolist() == [2440587.5, 2451545.0, 0.0, 2451545.25]


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1.7e18])
def test_a_time_that_is_no_date_faults(bad):
    with pytest.raises(sb.LaunchError, match=r"(?s)test_calendar.py.*the time is.*1.*finite seconds"):
        sb.calendar.month(np.array([0, bad]))
