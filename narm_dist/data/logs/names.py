"""The usual names of a log's columns."""

import re

# For each role, patterns from the surest down. Two columns that match the same pattern are equally likely.
_GOODS = "item|product|article|movie|track|song|video|content|listing|news|book|game"
_USUAL = {
    "item": [
        f"({_GOODS})ids?|items|sku(id)?|aid|asin",
        f".*({_GOODS}|sku)id",
        f"({_GOODS})s?|iid|productsku.*",
        f"({_GOODS})(id)?(list|seq|sequence)",
    ],
    "session": ["sessionid", "session|usersession|visitid|sid|session(key|uuid|idhash)", ".*sessionid"],
    "user": ["userid", "visitorid", "customerid", "clientid", "userpseudoid", "user|uid", "visitor|customer"],
    "time": [
        "(event|click)?(timestamp|ts)(utc|s|ms|us|ns)?|(event|click)time|timestamps",
        "(event|click)?datetime|unixtime|epoch",
        "times?(utc|ms)?",
        "(created|occurred|clicked|viewed)at",
    ],
    "date": ["(event|click)?date", "day|dt"],
    "order": ["timeframe", "(click|event)?(order|seq|sequence|step)"],
    "event": ["event(type|name)", "event", "action(type)?|behaviou?r(type)?", "type"],
}
_ANY_USUAL = re.compile("|".join(pattern for patterns in _USUAL.values() for pattern in patterns))


def plain(name: str) -> str:
    """Without case, spacing, punctuation or RecBole's type suffix."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip().lower()))


def likelihood(role: str, name: str) -> int:
    """0 for a name that is not usual for the role; otherwise the higher, the surer."""
    patterns, bare = _USUAL[role], plain(name)
    return next((len(patterns) - n for n, pattern in enumerate(patterns) if re.fullmatch(pattern, bare)), 0)


def is_usual(name: str) -> bool:
    return bool(_ANY_USUAL.fullmatch(plain(name)))
