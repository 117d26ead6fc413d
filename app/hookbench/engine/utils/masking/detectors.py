"""The detectors of secrets and personal data. Each runs in time linear in the text's length."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from hookbench.engine.utils.masking.assignments import Span, find_assigned_secrets
from hookbench.engine.utils.masking.names import NAME_KEYWORDS
from hookbench.engine.utils.masking.tables import find_column_secrets
from hookbench.engine.utils.masking.values import is_placeholder, is_random

_MAX_PEM_LENGTH = 16384


@dataclass(frozen=True, slots=True)
class Detector:
    kind: str
    find_spans: Callable[[str, str], Iterable[Span]]
    """Receives the text, and a copy of equal length with ASCII letters in lowercase."""
    keywords: tuple[str, ...] = ("",)
    """A prefilter: `find_spans` runs only if the lowercase text contains one of these."""


def _create_detector(
    kind: str,
    pattern: str,
    keywords: tuple[str, ...] = ("",),
    is_secret: Callable[[str], bool] = bool,
    *,
    ignore_case: bool = False,
) -> Detector:
    """Detect the `secret` group of each match, or the whole match if it has no such group."""

    def find_spans(text: str, lowercase_text: str) -> Iterator[Span]:
        for match in re.finditer(pattern, lowercase_text if ignore_case else text):
            start, end = match.span("secret" if "secret" in match.re.groupindex else 0)
            if is_secret(text[start:end]):
                yield start, end

    return Detector(kind, find_spans, keywords)


def _create_key_detector(prefix: str, body: str, kind: str = "api-key") -> Detector:
    """Detect a token that starts with `prefix`. A leading literal makes the search fast."""
    literal = re.escape(prefix)
    # A token also starts after "\n" in JSON, or after "-" in a diff.
    boundary = rf"(?:(?<![\w-]{literal})|(?<=\\n{literal})|(?<=^-{literal})|(?<=\n-{literal}))"
    return _create_detector(kind, literal + boundary + body, (prefix.lower(),), _is_issued_key)


def _is_issued_key(key: str) -> bool:
    """Return whether `key` is not an example or a hyphenated phrase with a vendor's prefix."""
    is_phrase = re.fullmatch(r"(?:(?:[a-z]{1,15}+|[A-Z]{1,15}+)\d{0,2}+(?:[_-]|$))++", key)
    is_example = re.search(r"(?i:x{8})|0{12}|EXAMPLE", key)
    return not (is_example or (is_phrase and re.search(r"[_-]", key)))


def _is_encoded_private_key(text: str) -> bool:
    return b"PRIVATE KEY" in base64.b64decode(text[:56])


def _find_private_key_tails(text: str, _lowercase_text: str) -> Iterator[Span]:
    """Yield each private key that lacks its BEGIN line, as in the output of `tail`."""
    previous_end = 0
    for footer in re.finditer(r"-----END [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----", text):
        window = text[max(previous_end, footer.start() - _MAX_PEM_LENGTH) : footer.start()]
        reversed_body = r"\s++(?:[A-Za-z\d+/=]{1,80}+\s++)?(?:[A-Za-z\d+/]{60,80}+(?:\s++|$))++"
        if body := re.match(reversed_body, window[::-1]):
            yield footer.start() - len(body[0].rstrip()), footer.end()
        previous_end = footer.end()


def _is_literal(value: str) -> bool:
    return not is_placeholder(value) and value.lower() not in ("password", "secret", "pwd", "token")


def _find_url_passwords(text: str, _lowercase_text: str) -> Iterator[Span]:
    pattern = r"""://([^\s:/@"'`]{0,100}+):((?:(?!://)[^\s"'`]){3,200})@(?=[\w\[/<${])"""
    for match in re.finditer(pattern, text):
        user, password = match.groups()
        # In "host:8080/@name" and "host:5000@sha256", the colon introduces a port.
        if (
            password != user
            and _is_literal(password)
            and not re.match(r"\d{1,5}(?:[/?]|$)", password)
        ):
            yield match.span(2)


def _has_luhn_checksum(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


_PEM_GAP = r"(?:(?!-----)[\s\S]){0,160}?"
_KEY_FORMATS = (
    ("sk-", r"[\w-]{20,}"),
    *((prefix, r"(?:live|test)_\w{16,}") for prefix in ("sk_", "rk_")),
    *((prefix, r"[A-Za-z\d]{30,}") for prefix in ("hf_", "npm_", "xai-", "pplx-", "whsec_")),
    *((prefix, r"[A-Z\d]{16}\b") for prefix in ("AKIA", "ASIA")),
    ("gsk_", r"\w{20,}"),
    ("gh", r"[pousr]_\w{30,}"),
    ("github_pat_", r"\w{30,}"),
    ("glpat-", r"[\w-]{20,}"),
    ("xox", r"[abprs]-[\w-]{10,}"),
    ("AIza", r"[\w-]{35}"),
    ("GOCSPX-", r"[\w-]{24,}"),
    ("SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("pypi-AgE", r"[\w-]{50,}"),
    ("AGE-SECRET-KEY-1", r"[A-Z\d]{58}"),
)

HIGH_CONFIDENCE_DETECTORS = (
    _create_detector(
        "private-key",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
        rf"(?:{_PEM_GAP}[A-Za-z\d+/=]{{32,}}+)++(?:{_PEM_GAP}-----END [A-Z ]{{1,40}}-----)?",
        ("private key",),
    ),
    Detector("private-key", _find_private_key_tails, ("private key",)),
    _create_detector(
        "private-key",
        r"LS0tLS1CRUdJTi[A-Za-z\d+/]{64,}={0,2}",  # "-----BEGIN" in Base64.
        ("ls0tls1crudjti",),
        _is_encoded_private_key,
    ),
    _create_detector(
        "private-key",
        r"Private-Lines: \d+\s+(?P<secret>[A-Za-z\d+/=]{20,}+(?:\s++[A-Za-z\d+/=]++(?!\S))*+)",
        ("private-lines: ",),
    ),
    *(_create_key_detector(prefix, body) for prefix, body in _KEY_FORMATS),
)
"""Formats that only a secret has. These also apply to what the user or the model wrote."""

ASSIGNMENT_DETECTOR = Detector("secret", find_assigned_secrets, NAME_KEYWORDS)
SECRET_FILE_DETECTOR = Detector(
    "secret", partial(find_assigned_secrets, is_secret_file=True), NAME_KEYWORDS
)

_ARGUMENTS = r"(?: [^\n|;&]{0,200}?)? "
_ARGUMENT_VALUE = r"""["']?(?P<secret>(?<=["'])[^"'\n]{3,200}+|[^\s"'`-][^\s"'`]{2,200}+)"""
_PASSWORD_OPTIONS = (
    ("mysql", rf"\w{{0,10}}{_ARGUMENTS}-p"),
    ("mariadb", rf"[\w-]{{0,10}}{_ARGUMENTS}-p"),
    ("mongo", rf"(?:sh|dump|restore|export|import)?{_ARGUMENTS}-p "),
    ("sshpass", r" -p ?"),
    ("docker login", rf"{_ARGUMENTS}-p "),
    ("redis-cli", rf"{_ARGUMENTS}-a "),
    ("sqlcmd", rf"{_ARGUMENTS}-P "),
    ("curl", rf"""{_ARGUMENTS}(?:-u ?|--user[ =])["']?[^\s:"']{{1,100}}:"""),
)

SECRET_DETECTORS = (
    *HIGH_CONFIDENCE_DETECTORS,
    _create_key_detector("eyJ", r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}", "token"),
    *(
        _create_detector(
            "token",
            rf"{keyword}{scheme} (?P<secret>[\w.~+/=-]{{12,}})",
            (keyword,),
            lambda token: is_random(token) or token.endswith("="),
            ignore_case=True,
        )
        for keyword, scheme in (
            ("bearer", ""),
            ("authorization", r"""[\\"' \t:=>,\]]{1,24}(?:basic|token|apikey|bot)"""),
        )
    ),
    *(
        _create_detector("token", pattern, (keyword,), is_random)
        for keyword, pattern in (
            (
                "hooks.slack.com",
                r"hooks\.slack\.com/\w+/(?:[A-Z\d]+/){2,3}(?P<secret>[\w+=-]{16,})",
            ),
            ("/api/webhooks/", r"/api/webhooks/\d+/(?P<secret>[\w-]{30,})"),
            ("sig=", r"sig=(?<=[?&;]sig=)(?P<secret>[\w%+/=-]{16,})"),
            ("key=", r"key=(?<=[?&]key=)(?P<secret>[\da-f]{30,})(?![\w-])"),
        )
    ),
    Detector("password", _find_url_passwords, ("://",)),
    *(
        _create_detector("password", command + option + _ARGUMENT_VALUE, (command,), _is_literal)
        for command, option in _PASSWORD_OPTIONS
    ),
    _create_detector(
        "password",
        r"""identified (?:(?<=['"`] identified )|with \w{1,40} )by """
        r"'(?P<secret>[^'\n]{3,200})'",
        ("identified ",),
        _is_literal,
        ignore_case=True,
    ),
    _create_detector(
        "password",
        r":[56]43\d:[\w*.-]{1,63}:[\w*.@-]{1,63}:(?P<secret>\S{3,200}+)(?!\S)",  # pgpass
        (":543", ":643"),
        _is_literal,
    ),
    ASSIGNMENT_DETECTOR,
    Detector("secret", find_column_secrets, NAME_KEYWORDS),
)
"""Adds heuristics, which apply to tool results and exports."""

FILE_FORMAT_DETECTORS = frozendict(
    {
        file_name: _create_detector("password", pattern)
        for file_names, pattern in (
            ((".pgpass", "pgpass.conf"), r"(?m)^(?!#)(?:(?:\\.|[^:\n])*+:){4}(?P<secret>[^\r\n]+)"),
            ((".netrc", "_netrc", ".authinfo"), r'\bpassword\s+(?P<secret>"[^"\n]*"|\S+)'),
            ((".htpasswd", ".htdigest", "shadow"), r"(?m)^[^:\n]*+:(?P<secret>[^\r\n]+)"),
            ((".git-credentials",), r"://[^\s:/]*+:(?P<secret>[^\s@]++)@"),
            (
                (".vault-token", ".vault_pass", ".vault_pass.txt", "master.key", "token"),
                r"\A\s*+(?P<secret>\S++)\s*+\Z",
            ),
        )
        for file_name in file_names
    }
)
"""For secret files in which position alone identifies the secret, by lowercase file name."""

PERSONAL_DATA_DETECTORS = (
    _create_detector(
        "email",
        # Neither an SSH remote such as "git@host:path" nor an image such as "logo@2x.png".
        r"(?<![\w.+-])(?!git@)[\w.+-]{1,64}+@(?![\d.]+x\.)[\w-]{1,63}(?:\.[\w-]{1,63})+",
        ("@",),
        lambda address: not address[-1].isdigit(),
    ),
    _create_detector("iban", r"\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?\b"),
    _create_detector("card", r"\b[3-6]\d{3}(?:[ -]?\d){9,15}\b", is_secret=_has_luhn_checksum),
    _create_detector("ssn", r"\b\d{3}-\d{2}-\d{4}\b", ("-",)),
    _create_detector("phone", r"(?<![\w+])\+\d(?:[ .()-]{0,2}\d){7,14}\b|\(\d{3}\) ?\d{3}-\d{4}\b"),
)
