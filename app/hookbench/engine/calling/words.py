"""What can be read off a text with no model: its telling words, and the values in it.

Only English gets its function words, endings, negations and number words recognised.
"""

import re
from collections import Counter
from collections.abc import Container

_FUNCTION_WORDS = re.compile(
    "an?|the|of|to|in|into|on|at|by|for|from|with|as|and|or|but|if|then|is|are|was|were|be|been"
    "|its?|this|that|these|those|there|what|which|who|me|my|we|our|you|your|do|does|did|can|could"
    "|would|will|should|please|know|tell|give|get"
)
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_OPERATORS = {"+": "plus", "-": "minus", "*": "times", "/": "divided", "^": "power"}
_VALUES = re.compile(
    r"(?P<url>\bhttps?://\S+|\bwww\.\S+)|(?P<email>\b[\w.+-]{1,64}@[\w.-]+)"
    r"|(?P<date>\b\d+([-/])\d+\4\d+)|(?P<path>\b[\w/-]{1,200}\.[a-z]\w{0,4}\b)"
    r"|(?P<quote>(?<!\w)(?:\"[^\"]{1,500}\"|'[^']{1,500}')(?!\w))"
    rf"|(?P<number>\d+(?:[.,]\d+)*|\b(?i:{'|'.join(_NUMBERS)})\b)"
)
_LONGEST = 2000


def ends_of(text: str) -> str:
    """Of a long text, its start and end: that is where it says what is wanted."""
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[:half]} {text[-half:]}"


def stems(text: str) -> list[str]:
    """The words that carry meaning, in order, cut so that their forms agree."""
    words = map(str.lower, re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])", text))
    kept = (word for word in words if len(word) > 1 and not _FUNCTION_WORDS.fullmatch(word))
    return list(dict.fromkeys(re.sub(r"(?<=...)(ing|ed|es|s|e)$", "", word)[:6] for word in kept))


def intent(request: str, known: Container[str] = ()) -> list[str]:
    """The stems outside values, which say what to work on and not what to do.

    Two words that make a `known` one, as "log in" does "login", count as that too.
    """

    def is_known(word: str) -> bool:
        return any(stem in known for stem in stems(word))

    bare = _VALUES.sub(lambda found: "0" if found["number"] else " ", ends_of(request))
    bare = re.sub(r"(?<=0) ?([-+*/^]) ?(?=0)", lambda found: f" {_OPERATORS[found[1]]} ", bare)
    for first, second in re.findall(r"\b([A-Za-z]{2,5}) (?=([a-z]+))", bare):
        if is_known(first + second):
            kept = filter(is_known, (first + second, first, second))
            bare = bare.replace(f"{first} {second}", " ".join(kept))
    return stems(bare)


def kinds_of_value(text: str) -> Counter[str]:
    """How many numbers, paths, addresses and so on a text holds."""
    return Counter(str(found.lastgroup) for found in _VALUES.finditer(ends_of(text)))


def has_proper_name(text: str) -> bool:
    return bool(re.search(r"[a-z,] [A-Z]\w", ends_of(text)))


def is_negated(text: str) -> bool:
    return bool(
        re.search(r"\b(not?|non|never|without|except)\b|n['\u2019]t\b", text, re.IGNORECASE)
    )


def has_disabling_word(text: str) -> bool:
    """Return whether `text` may name a flag in order to turn it off."""
    return bool(re.search(r"\b(false|off|(avoid|disabl|skip)\w*)\b|= ?0\b", text, re.IGNORECASE))


def percentages(text: str) -> list[float]:
    """The numbers that a text gives as percentages, and as nothing else."""
    found = re.findall(r"(\d+(?:\.\d+)?) ?(%|percent)?", text)
    plain = {number for number, sign in found if not sign}
    return [float(number) for number, _ in found if number not in plain]


def counts_percent(description: str) -> bool:
    """Whether a parameter takes 5 for 5%, going by its own words."""
    words = description.lower()
    return bool(re.search("percent|pct|%|100", words)) and not re.search("decimal|fraction", words)


def traces(text: str) -> set[str]:
    """Stems and significant digits: what survives copying a value, as from 50% to 0.5."""
    digits = [number.replace(".", "").replace(",", "") for number in re.findall(r"[\d.,]+", text)]
    words = set(re.findall(r"\w+", text.lower()))
    digits += (str(value) for value, word in enumerate(_NUMBERS, 1) if word in words)
    return {*stems(text), *(number.strip("0") or "0" for number in digits if number)}
