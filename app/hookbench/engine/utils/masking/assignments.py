"""Detection of a secret by the name that it is assigned to, in configuration files and code."""

import re
import string
from collections.abc import Iterator

from hookbench.engine.utils.masking.names import (
    NAME_KEYWORDS,
    NameClass,
    classify_name,
    split_words,
)
from hookbench.engine.utils.masking.values import (
    MIN_VALUE_LENGTH,
    is_placeholder,
    is_random,
    is_reference,
    is_secret_value,
)

type Span = tuple[int, int]

_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-"
_MAX_NAME_LENGTH = 100
_CONTEXT_LENGTH = 400
_MAX_BARE_LENGTH = 256
"""Bounds the work for each name. An accepted value is then extended to its actual end."""

_NAME_END = r"""[\w.-]{0,40}+(?=\\?["']|[ \t]{0,40}+[:=]|[>\r\n<]|[ \t]{1,40}+\S)"""
_SEPARATOR = (
    r"""(?P<assignment>(?:\\?["']\]?)?(?:: ?[\w\[\]|&. ]{1,30}?(?= = ["']))?"""
    r"[ \t]{0,40}+(?:=>|[:?]=|=(?![=~])|:(?!:))[ \t]{0,40}+)"
    r"""|(?P<pair>\\?["']?(?:</\w{1,10}>)?,?(?:\s|\\n){0,80}+(?:\\?["']|<)?"""
    r"""(?:(?i:value|default)(?:\\?["'])? ?[:=] ?|(?:value|string)>))"""
    r"""|(?P<element>["']?>(?:<!\[CDATA\[)?)"""
    r"""|(?P<argument>["'], ?(?=["']))"""
    r"|(?P<space>[ \t]{1,40}+)"
)
_QUOTED_VALUE = (
    r"""\\(["'])(?P<escaped>(?:(?!\\\1)[^\r\n])*+)\\\1"""
    r"""|[brB@]?(["'])(?P<plain>(?:\\.|(?!\3)[^\r\n])*+)\3"""
)
_QUOTED_PATH = r"""["'][@/][\w/.:-]*$"""
_CONCATENATION = r"[+.,)%;].*[+.,(=:]|[,;)\]}]+ .*"
# A line may have the prefix of a search result or a diff.
_LINE_PREFIX = r"(?:[^\s:]{1,200}:\d{1,9}: ?|\+)?(?P<indent>[ \t#-]*)(?:export |set |ENV |ARG )?"
_LINE_END = r"[ \t]{1,40}#|[ \t\r]{0,40}(?:\n|$)"
_SYMBOL = r"(?:[A-Z]?[a-z_]++(?:[A-Z]{1,4}[a-z_]*+)*+|[A-Z_]++)(?:\d{1,3}[a-z_]*+)?"
_CALL = (
    rf"[$@&*!(\[{{]*{_SYMBOL}(?:(?:\??\.|::|->){_SYMBOL})*+!?"
    rf"""(?:[(\[<](?:$|["')\]]|[$:&*]?(?:{_SYMBOL}|\d+)(?:$|[.,=()\[\]>]))|[,;)\]}}]+$)"""
)
_MEMBER_ACCESS = (
    r"(?:self|this|os|sys|settings|config|conf|cfg|process|env|args|opts|options|params|var|local"
    rf"|data|req|request|props|form|user|module|z)\.\$?{_SYMBOL}|\${_SYMBOL}->"
)
_NON_SETTING_VALUE = (
    rf"[!*&:]{_SYMBOL}$|[|>][+-]?$|_*[A-Za-z]+(?:(?:_+|::)[A-Za-z]+)+$"
    r"|\w*(?:Str|String|Bytes)\??$|(?:object|unknown|float|never|await|function|lambda):?$"
)


def find_assigned_secrets(
    text: str, lowercase_text: str, *, is_secret_file: bool = False
) -> Iterator[Span]:
    """Yield the span of each secret value that follows a secret's name.

    With `is_secret_file`, a value is never taken for code, a label or a placeholder.
    """
    name_ends = {
        match.end()
        for keyword in NAME_KEYWORDS
        if keyword in lowercase_text
        for match in re.finditer(keyword + _NAME_END, lowercase_text)
    }
    previous_end = 0
    for name_end in sorted(name_ends):
        if name_end < previous_end:
            continue
        window = text[max(0, name_end - _MAX_NAME_LENGTH) : name_end]
        name = window[len(window.rstrip(_NAME_CHARACTERS)) :]
        if not (name_class := classify_name(name)):
            continue
        assignment = _Assignment(text, name, name_end, name_class, is_secret_file=is_secret_file)
        if span := assignment.find_secret():
            previous_end = span[1]
            yield span


class _Assignment:
    """One occurrence of a secret's name, and the syntax around it."""

    def __init__(
        self, text: str, name: str, name_end: int, name_class: NameClass, *, is_secret_file: bool
    ) -> None:
        self._text = text
        self._name = name
        self._name_end = name_end
        self._name_class = name_class
        self._is_secret_file = is_secret_file
        name_start = name_end - len(name)
        self._preceding_text = text[max(0, name_start - _CONTEXT_LENGTH) : name_start]
        self._line_prefix = self._preceding_text.rpartition("\n")[2]

    def find_secret(self) -> Span | None:
        if self._line_prefix.endswith("/") and re.search(_QUOTED_PATH, self._line_prefix):
            return None  # A route or a scoped package.
        is_variable = self._name.isupper() or self._is_secret_file
        if is_variable and self._match_at(r"=[>=~][^\s\"']", self._name_end):
            return self._find_assigned_value("=", self._name_end + 1)
        if not (separator := self._match_at(_SEPARATOR, self._name_end)):
            return None
        start = separator.end()
        match separator.lastgroup:
            case "assignment":
                return self._find_assigned_value(separator[0], start)
            case "pair" if not separator[0].endswith(">"):
                return self._find_assigned_value(": ", start, is_pair=True)
            case "pair" | "element":
                element = self._match_at(r"[^<\r\n]{1,4096}?(?=(?:\]\]>)?</)", start)
                is_start_tag = separator.lastgroup == "pair" or self._line_prefix.endswith(
                    ("<", ":", 'name="', 'key="')
                )
                return self._check_literal(element.span()) if element and is_start_tag else None
            case "argument":
                return self._find_call_argument(start)
        return self._find_space_separated_value(start)

    def _find_assigned_value(
        self, separator: str, start: int, *, is_pair: bool = False
    ) -> Span | None:
        is_variable = separator == "=" and self._name.isupper()
        if is_variable and self._name_class is NameClass.TOKEN:
            self._name_class = NameClass.PASSWORD
        if span := self._find_quoted_value(start):
            is_ternary = re.search(r"""\? ?["']$""", self._line_prefix)
            return None if is_ternary else self._check_literal(span)
        line = re.fullmatch(_LINE_PREFIX, self._line_prefix)
        if self._is_secret_file and (line or is_pair):
            value = self._match_at(r"(?![|>{\[][+-]?\s)\S++(?:[ \t]++[^\s#]\S*+)*+", start)
            return self._check_literal(value.span()) if value else None
        if separator == "=" and self._line_prefix.endswith(("?", "&", "&amp;")):
            return self._find_bare_value(r"""[^\s"'`&#\\<>)]""", start)
        if separator == "=" and re.search(r"""\w=[^;]*; ?$""", self._line_prefix):
            return self._find_bare_value(r"""[^\s"'`;\\]""", start)
        if separator == "=" and (self._name.startswith("-") or is_variable):
            return self._find_bare_value(r"\S" if line else r"""[^\s"'`\\]""", start)
        is_setting = is_pair or (line and (":" in separator or line["indent"][-2:] in ("", "- ")))
        token = self._match_at(rf"\S{{{MIN_VALUE_LENGTH},{_MAX_BARE_LENGTH}}}", start)
        if not token or _is_symbol(token[0]):
            return None
        value = self._match_at(rf"\S{{1,{_MAX_BARE_LENGTH}}}+(?={_LINE_END})", start)
        if value and (line or is_pair):
            if re.match(_NON_SETTING_VALUE, value[0]):
                return None
            if is_setting or is_random(value[0]):
                return self._find_bare_value(r"\S", start)
        return self._find_bare_value(r"""[^\s"'`,;&\\]""", start, must_be_random=True)

    def _find_call_argument(self, start: int) -> Span | None:
        """Find the value in `define('DB_PASSWORD', '...')` or `getenv("TOKEN", "...")`."""
        call = re.search(r"""(define)?\( ?["']$""", self._line_prefix)
        if not (call and (span := self._find_quoted_value(start))):
            return None
        return self._check_literal(span, must_be_random=not call[1])

    def _find_space_separated_value(self, start: int) -> Span | None:
        """Find the value in `--password value`, `ENV TOKEN value`, a netrc file or SQL."""
        is_explicit = self._line_prefix.endswith("ENV ") or (
            self._name == "password"
            and re.search(r"\bmachine \S+\s+login \S+\s+$", self._preceding_text)
        )
        is_directive = not self._line_prefix.strip() or self._name.startswith("--")
        if span := self._find_quoted_value(start):
            is_sql = re.search(r"(?i)\b(?:user|role) \S+ (?:[a-z]+ ){0,3}$", self._line_prefix)
            if is_explicit or is_sql or is_directive:
                return self._check_literal(span, must_be_random=not (is_explicit or is_sql))
            return None
        if is_explicit or (self._is_secret_file and is_directive):
            return self._find_bare_value(r"\S", start)
        if self._name.startswith("--") or (
            is_directive and self._match_at(rf"\S{{1,{_MAX_BARE_LENGTH}}}+(?:{_LINE_END})", start)
        ):
            return self._find_bare_value(r"""[^\s"'`]""", start, must_be_random=True)
        return None

    def _find_quoted_value(self, start: int) -> Span | None:
        if not (match := self._match_at(_QUOTED_VALUE, start)):
            return None
        return match.span("plain" if match["escaped"] is None else "escaped")

    def _find_bare_value(
        self, character_class: str, start: int, *, must_be_random: bool = False
    ) -> Span | None:
        if not (value := self._match_at(f"{character_class}{{1,{_MAX_BARE_LENGTH}}}", start)):
            return None
        if not self._is_secret_file and _is_expression(value[0]):
            return None
        if not self._check_literal(value.span(), must_be_random=must_be_random):
            return None
        remainder = self._match_at(f"{character_class}*", value.end())
        return start, (remainder or value).end()

    def _check_literal(self, span: Span, *, must_be_random: bool = False) -> Span | None:
        """Return `span` if the literal in it is a secret."""
        value = self._text[span[0] : span[1]]
        if self._is_secret_file and not must_be_random:
            if self._name_class is not NameClass.AMBIGUOUS:
                return span if value and not is_reference(value) else None
            return span if is_random(value) and not is_placeholder(value) else None
        if (must_be_random and not is_random(value)) or (
            not is_random(value) and re.fullmatch(_CONCATENATION, value[:_MAX_BARE_LENGTH])
        ):
            return None
        context = self._preceding_text + self._text[span[1] : span[1] + _CONTEXT_LENGTH]
        # No message catalog has an uppercase name with an unquoted value.
        may_be_label = not self._name.isupper() or self._text[span[0] - 1] in "\"'>"
        is_secret = is_secret_value(self._name_class, value, context, may_be_label=may_be_label)
        return span if is_secret else None

    def _match_at(self, pattern: str, index: int) -> re.Match[str] | None:
        return re.compile(pattern).match(self._text, index)


def _is_symbol(value: str) -> bool:
    """Return whether `value` starts with a call, subscript or type name, in spaced-out code."""
    if not (symbol := re.match(r"[A-Za-z_][\w.]*+(?=$|[(\[,;:)\]])", value)):
        return False
    name, remainder = symbol[0], value[symbol.end() :]
    if remainder.startswith(("(", "[")):
        return bool(re.search(r"[a-z]{4}|[a-z]{2}[._][a-z]{2}", name))
    is_qualified = re.fullmatch(r"[a-z_][a-z\d_]*(?:\.\w+)*\.\w*[a-z]{2}[A-Z_]\w*", name)
    names_type = re.search(r"(?i:key|token|auth|credential|secret|password)[A-Za-z_]*$", name)
    return bool(is_qualified or (names_type and len(split_words(name)) > 2))


def _is_expression(value: str) -> bool:
    """Return whether the unquoted `value` is source code."""
    if re.match(_MEMBER_ACCESS, value) or re.match(r"""[(\[{]+["']""", value):
        return True
    if not (re.match(_CALL, value) and re.search(r"[a-z]{3}|[A-Z]{3}", value[:12])):
        return False
    # A generated password can start like a call, but does not continue like one.
    unquoted_text = re.split(r"""["']""", value, maxsplit=1)[0]
    return not re.search(r"[#^%]|\w[@$]|!\w|\d[A-Z](?![a-z]{2})", unquoted_text)
