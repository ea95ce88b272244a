"""What the names in a header say about its columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

Pair = tuple[int, int]

# These match a name in lower case, without what is neither letter nor digit.
WEIGHT = re.compile("(edge)?(weights?|w|cost|length|dist|distance)")
ROW_NUMBER = re.compile(r"|index|(edge|link|arc|row)(id|no|num|number)|unnamed0\d*|level0")
INSTANT = re.compile(r"\w*(stamp|date|datetime|year|epoch|unixts|unixtime|createdat|updatedat)|ts|timeset")
NO_QUANTITY = re.compile("(edge|link|relation)?(type|kind|class|category|label|key|layer)(id)?|start|end")
NODE_TABLE = re.compile("(node)?id (node)?(label|name)")
TWO_SIDES = re.compile(r"(user|customer)(id)? (item|movie|product|book|artist|song|track|tag|business)(id)?")

_AFFIX = "((?:node|vertex|id|name|label)*)"
_FROM = "source|src|from|origin|start|parent|sender|follower|citing"
_TO = "target|tgt|dst|dest|destination|to|end|child|receiver|recipient|followee|cited"
_SOURCE, _TARGET = (re.compile(f"{_AFFIX}({words}){_AFFIX}") for words in (_FROM, _TO))
_SYMBOLS = (["u", "v"], ["i", "j"], ["head", "tail"], ["tail", "head"], ["row", "col"], ["subject", "object"])
_MEASURE = re.compile(r"\w*(time|date|year|lat|latitude|lon|lng|longitude|port)|[xyzt]")
_MOST_COLUMNS = 200  # to look through for pairs


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_a(pattern: re.Pattern[str], *names: str) -> bool:
    return pattern.fullmatch(" ".join(map(plain, names))) is not None


def is_identifier(name: str) -> bool:
    """As `user_id`, `Trip ID` or `tripId`."""
    return re.search(r"\w[\W_](id|ID|Id)$|[a-z]I[dD]$", name) is not None


def usual_ends(names: Sequence[str]) -> list[Pair]:
    """The positions of each source and target with usual names, the likeliest pair first."""
    words = list(map(plain, names[:_MOST_COLUMNS]))
    sources, targets = (
        {at: match for at, word in enumerate(words) if (match := pattern.fullmatch(word))}
        for pattern in (_SOURCE, _TARGET)
    )
    # A bare `start` is often a time; and `source_id` goes with `target_id` rather than with `target_name`.
    ranked = [
        (source[0] == "start" or target[0] == "end", source.group(1, 3) != target.group(1, 3), first, second)
        for first, source in sources.items()
        for second, target in targets.items()
    ]
    symbols = (pair for pair in _SYMBOLS if {*pair} <= {*words})
    in_order = {(words.index(first), words.index(second)) for first, second in symbols}
    return [rank[2:] for rank in sorted(ranked)] + sorted((min(pair), max(pair)) for pair in in_order)


def paired(names: Sequence[str]) -> Iterator[Pair]:
    """Names that differ as those of two ends may: `gene1` and `gene2`, or `start stop` and `end stop`."""
    words = list(map(plain, names[:_MOST_COLUMNS]))
    for marks in (_FROM, _TO), ("[1a]$", "[2b]$"):
        firsts, seconds = ([re.sub(mark, "*", word, count=1) for word in words] for mark in marks)
        for position, stem in enumerate(firsts):
            if "*" in stem and stem in seconds and not _MEASURE.fullmatch(stem.replace("*", "")):
                yield position, seconds.index(stem)


def name_the_ends(names: Sequence[str]) -> bool:
    """Whether a row is made of such names as an edge list's columns have."""
    is_long = len(plain(names[0])) > 2  # `a` and `b`, or `n1` and `n2`, are as likely to be labels
    return bool(usual_ends(names)) or (is_long and (0, 1) in paired(names[:2]))
