"""Reads from a step's words whether it asks for a definition to go."""

import re

_VERBS = (
    r"(?:remov|delet|renam|replac|merg|inlin|mov|combin|eliminat|consolidat)(?:e|es|ing)"
    r"|drop|split|fold|convert|turn|get rid of"
)
# What follows one of these is a place or a result, not the thing that goes: "remove the crash in mean".
_END_OF_OBJECT = (
    r"in|inside|within|from|with|by|to|into|on|at|as|for|so|because|since|when|if|that|which|but|then|while|not"
    r"|(?<!definition )(?<!definitions )(?<!all )of|except|keep\w*|leav\w+|use|using|call|update|fix|add|make|change"
)
_ORDER = re.compile(rf"\b(?:{_VERBS})\b(?=(.*?)(?:\b(?:{_END_OF_OBJECT})\b|[.;!?](?:\s|$)|$))", re.I | re.M)
_NEGATED = re.compile(
    r"(?:\bnot|n['\u2019]t|\bnever|\bwithout|\binstead of|\brather than)\s+(?:\w+\s+(?:or\s+)?)?$", re.I
)
_PRONOUN = re.compile(r"\s*(?:it|them|both)\b", re.I)
_IS_NEEDLESS = re.compile(r"\b(?:is|are) (?:unused|dead|obsolete|redundant|never|no longer|not (?:used|needed))", re.I)
_PASSIVE = r"[`'\"()]*(?: \w+)? (?:is|are|(?:should|must|can|will) be) (?:removed|deleted|dropped|renamed|inlined)\b"
# "Replace mean's loop" and "remove the mean check" are about a part of mean.
_PART = r"[`()]*(?:['\u2019]s\b| (?:\w+ )?(?:bug|check|loop|call|body|formula|calculation|computation|logic)s?\b)"
_RESHAPING = re.compile(rf"\b(?:{_VERBS}|wrap|group)\b|snake.?case|camel.?case|PEP.?8", re.I)
_CLEAN_UP = re.compile(r"\b(?:unused|dead|unreferenced)\b", re.I)


def asks_to_remove(change: str, name: str) -> bool:
    """Whether `name` itself is what `change` removes, renames or replaces."""
    mention = rf"(?<!\w){re.escape(name)}(?!\w|\.\w|{_PART})"
    return bool(re.search(mention + _PASSIVE, change)) or any(re.search(mention, thing) for thing in _objects(change))


def asks_to_clean_up(change: str) -> bool:
    return any(_CLEAN_UP.search(thing) for thing in _objects(change))


def asks_to_reshape(change: str) -> bool:
    """Whether definitions may turn up under another spelling, or in another class."""
    return bool(_RESHAPING.search(change))


def _objects(change: str) -> list[str]:
    """What each verb of removal applies to. In "old is unused, so remove it" that is the words before the verb."""
    found = []
    for order in _ORDER.finditer(change):
        before = change[: order.start()]
        if not _NEGATED.search(before):
            sentence = re.split(r"\.\s|\n", before.rstrip(". \n"))[-1]
            found.append(sentence if _PRONOUN.match(order[1]) and _IS_NEEDLESS.search(sentence) else order[1])
    return found
