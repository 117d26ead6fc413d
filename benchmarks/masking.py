"""Measure the misses and false positives of secret masking on source trees.

Usage: python -m benchmarks.masking [--list] DIRECTORY ...

Findings are the ranges masked in the unmodified files. `--list` prints them for labelling.
To count misses, each value under a credential's name is replaced by a generated secret, one at a
time. The patterns that locate those values share no code with the masker.
"""

import argparse
import base64
import random
import re
import string
import time
from collections import Counter
from pathlib import Path

from hookbench.engine.utils.masking import Masker

MAX_FILE_BYTES = 1 << 20
MAX_SLOTS_PER_FILE = 10
CONTEXT_LENGTH = 1000
NAME = r"(?P<name>password|passwd|_pass|pwd|secret|token|(?:api|secret|access|private|app)_?key)"
SOURCE_SLOT_PATTERNS = (
    rf"""{NAME}["']? ?(?:=>|[:=]) ?(["'])(?P<value>[^"'\s]*)\2""",
    r"""(?P<name>://)[\w.-]*:(?P<value>[^\s/@"']+)@""",
)
CONFIG_SLOT_PATTERNS = (
    *SOURCE_SLOT_PATTERNS,
    rf"""(?m){NAME}(?:=| = |: )(?P<value>(?:[^\s"'|>{{\[][^\s"';]*)?)$""",
    rf"{NAME}>(?P<value>[^<\n]*)</",
    rf"""{NAME}["']?\n\s+value: ["']?(?P<value>[^\s"']+)""",
    rf"""; ?{NAME}=(?P<value>[^\s;"']+)[;"]""",
)
CONFIG_FILE = re.compile(
    r"\.env|dockerfile|\.(?:ya?ml|json|toml|ini|cfg|conf|config|properties|xml|sh|tf)$", re.I
)
TRANSLATION_PATH = re.compile(r"locale|/lang/|i18n|translation|messages", re.I)
WORDS = ("maple", "harbor", "violet", "quartz", "lantern", "otter", "canyon", "pepper")
SYMBOLS = string.ascii_letters + string.digits + "!#$%^*()-_=+.?"
KEY_GENERATORS = {
    "hex": lambda rng: rng.randbytes(16).hex(),
    "base64": lambda rng: base64.b64encode(rng.randbytes(30)).decode(),
    "alphanumeric": lambda rng: "".join(rng.choices(string.ascii_letters + string.digits, k=24)),
}
PASSWORD_GENERATORS = {
    "symbols": lambda rng: "".join(rng.choices(SYMBOLS, k=16)),
    "word and digits": lambda rng: f"{rng.choice(WORDS).title()}{rng.randrange(10, 9999)}",
    "passphrase": lambda rng: "-".join(rng.sample(WORDS, 3)),
    "lowercase word": lambda rng: rng.choice(WORDS),
}


def iter_text_files(directory):
    for path in sorted(directory.rglob("*")):
        if ".git" in path.parts or not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            continue
        try:
            yield f"/{path.relative_to(directory)}", path.read_text("utf-8")
        except UnicodeDecodeError:
            continue


def find_slots(path, text):
    """Return `{(start, end): name}` for the values that a real secret could replace."""
    if TRANSLATION_PATH.search(path):
        return {}
    patterns = CONFIG_SLOT_PATTERNS if CONFIG_FILE.search(path) else SOURCE_SLOT_PATTERNS
    slots = {
        match.span("value"): match["name"].lower()
        for pattern in patterns
        for match in re.finditer(pattern, text, re.I)
    }
    return dict(sorted(slots.items())[:MAX_SLOTS_PER_FILE])


def iter_planted_secrets(masker, path, text, rng):
    """Yield each planted secret's type, its line, and whether all of it was masked."""
    for (start, end), name in find_slots(path, text).items():
        prefix = text[max(0, start - CONTEXT_LENGTH) : start]
        is_password = "pass" in name or name in ("pwd", "://")
        for secret_type, generate in (
            PASSWORD_GENERATORS if is_password else KEY_GENERATORS
        ).items():
            secret = generate(rng)
            findings = masker.find_secrets(prefix + secret + text[end : end + CONTEXT_LENGTH], path)
            is_masked = any(
                finding.start <= len(prefix) and len(prefix + secret) <= finding.end
                for finding in findings
            )
            yield secret_type, prefix.rpartition("\n")[2][-60:].lstrip() + secret, is_masked


def measure_directory(directory, should_list):
    masker = Masker(known_secrets=set())
    rng = random.Random(0)
    counts = Counter()
    for path, text in iter_text_files(directory):
        start_time = time.process_time()
        findings = masker.find_secrets(text, path)
        counts["seconds"] += time.process_time() - start_time
        counts.update(files=1, characters=len(text), lines=text.count("\n"), findings=len(findings))
        for start, end, _ in findings if should_list else ():
            prefix = text[max(0, start - 50) : start].rpartition("\n")[2].lstrip()
            print(f"finding\t{directory.name}{path}\t{prefix!r}\t{text[start:end][:60]!r}")
        for secret_type, line, is_masked in iter_planted_secrets(masker, path, text, rng):
            counts.update({"planted": 1, f"planted {secret_type}": 1})
            if not is_masked:
                counts.update({"missed": 1, f"missed {secret_type}": 1})
                if should_list:
                    print(f"miss\t{directory.name}{path}\t{line!r}")
    return counts


def print_summary(label, counts):
    print(
        f"{label}: {counts['files']:,} files, {counts['lines']:,} lines, "
        f"{counts['findings']:,} findings, {counts['missed']:,} of {counts['planted']:,} missed, "
        f"{counts['characters'] / 1e6:.1f} M characters in {counts['seconds']:.2f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--list", action="store_true", help="print each finding and each miss")
    arguments = parser.parse_args()
    totals = Counter()
    for directory in arguments.directories:
        counts = measure_directory(directory, arguments.list)
        print_summary(directory.name, counts)
        totals.update(counts)
    print_summary("total", totals)
    for secret_type in (*KEY_GENERATORS, *PASSWORD_GENERATORS):
        missed_count = totals[f"missed {secret_type}"]
        print(f"{secret_type}: {missed_count:,} of {totals[f'planted {secret_type}']:,} missed")


if __name__ == "__main__":
    main()
