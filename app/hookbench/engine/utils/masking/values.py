"""Predicates that distinguish a secret from a placeholder, an expression or a label."""

import re
import unicodedata

from hookbench.engine.utils.masking.names import NameClass, split_words

MIN_VALUE_LENGTH = 4
MIN_KEY_LENGTH = 8
_MIN_LONG_KEY_LENGTH = 16
_MAX_PLACEHOLDER_KEY_LENGTH = 11
_MAX_ANALYZED_LENGTH = 256

_REFERENCE = (
    r"\$\{[\w.]+(?:[:?|/#%-].*|\}.*|\(.*|\[.*)?|\$\([a-zA-Z_/][\w./=-]*(?:[ )].*)?"
    r"|\$?\{\{-?(?: .*|[\w.$]*)|#\{[\w.@]+(?:[(\[].*)?"
    r"|\$(?:[A-Z_][A-Z\d_]*|[a-z_]+\d?|[a-z]+(?:[A-Z][a-z]+)+|env:\w+)"
)
_PLACEHOLDER = (
    rf"(?:{_REFERENCE})[,;)]*|.*(?:[$#]\{{[\w.]+\}}|\{{\{{.*\}}\}}).*"
    rf"|[\w./-]*\{{[\w.!:\[\]]*\}}[\w./-]*"
    r"|[~^>=v]{0,2}\d+\.\d+\.\d+(?:[-+(.].*)?|.?-----BEGIN[A-Z -]*"
    r"|[<{]%[=-]?(?: .*)?|<%.*%>|<[\w |/.-]+>.?|\[[\w |.-]+\].?|\([\w |.-]+\)|%\(\w+\)s|%[\w.():]+%"
    r"|(?:%[sdrv]\W?)+|.*\[.*(?:a-z|A-Z|0-9).*\].*|@[\w.]+@"
    r"|__\w+__|(?:~|\.{1,2})?(?:/[a-z._][\w.-]*){2,}/?|\.{1,2}/[\w./-]+|/[a-z_-]+/?"
    r"|[a-z][\w+]*://.*"
    r"|[\w./-]+\.(?:json|pem|key|txt|ya?ml|html?|php|py|js|png|svg)|(.)\1*|.*(?:\.\.\.|…)"
    r"|(?i:.*(?:xxxxx|\*\*\*\*).*|(?:your|insert|replace|enter)[a-z _-]*|(?:.*[ <_-])?your[ _-].*"
    r"|true|false|none|null|undefined|string|required|optional|enabled|disabled|redacted|hidden"
    r"|empty|unset|default|example|dummy|placeholder|todo|change[ _-]?(?:me|it|this)"
    r"|pass|passwd|include|omit|same-origin|inherit|write|read|text|bytes|number|bool|boolean)"
)
_SECRET_WORDS = frozenset({"password", "passwords", "passphrase", "secret", "token", "key", "pass"})
_PLACEHOLDER_KEY_WORDS = frozenset(
    (
        *("no", "not", "none", "dummy", "fake", "placeholder", "your", "example", "required"),
        *("needed", "unused", "local", "empty", "any", "api", "ollama", "studio", "llama"),
    )
)
_PLACEHOLDER_KEY_STEM = (
    r"studio|llama|llm|openai|local|thing|whatever|irrelevant|ignored|dummy|test|key|password"
    r"|needed|postgres"
)
_IDENTIFIER_WORD = r"(?:[A-Z]?[a-z]{1,14}+(?:[A-Z][a-z]{2,14}+)*+|[A-Z]{1,14}+)\d{0,3}+"
_COMPOUND_IDENTIFIER = (
    rf"[_$@:]*(?:\d{{1,14}}_)?{_IDENTIFIER_WORD}(?:[_.:/ -]+(?:{_IDENTIFIER_WORD}|\d{{1,4}}))++_*"
    r"|[A-Za-z]{3,14}?\d{0,3}(?:[A-Z]{1,4}[a-z]{2,14}+\d{0,3}+)++"
)
_LABEL_WORD = r"\(?(?:[A-Z]{0,2}[a-z']++(?:[A-Z][a-z]{2,}+)*+[A-Z]{0,4}+|[A-Z]++)\)?"
_LABEL = rf"{_LABEL_WORD}(?:[ /-]{{1,3}}{_LABEL_WORD})*+[:?!.*]?"
_MIN_PHRASE_COUNT = 3
_CATALOG_VALUE = r"""(?m)^[ \t]*+["']?[a-z][\w.-]*+["']? *+(?::|=>?) +["']?([^\W\d_][^\n]*)"""
_PHRASE = r"""(?:[^\W\d_]|['-])++,? [^\W\d_][^=(){};:_/]*$|[\w-]*[^\x00-\x7f]"""
_SERVER_SETTING = r"""(?i:host|port|url|image)["']? ?[:=] ?["']?(?:localhost|\d|[a-z]+[.:/][\w/])"""
_CONNECTION_SETTING = (
    r"""(?i:user(?:_?name)?|login|host(?:name)?|port|database)["']?(?: ?[:=] ?|>)["']?"""
    r"""(?!str|int|self|user|null)[a-z\d][\w.@-]*+(?:["'<;]|\s*$|\r?\n)"""
)


def is_reference(value: str) -> bool:
    """Return whether `value` only interpolates a variable, as `${DB_PASSWORD}` does."""
    return bool(re.fullmatch(r"\$\{\w+\}|\$[A-Z_]+", value))


def is_placeholder(value: str) -> bool:
    """Return whether `value` is a template, reference, path or keyword instead of a literal."""
    return bool(re.fullmatch(_PLACEHOLDER, value[:_MAX_ANALYZED_LENGTH]))


def is_placeholder_key(key: str) -> bool:
    """Return whether the API key `key` is a dummy such as `lm-studio`, which occurs in prose."""
    if len(key) < MIN_KEY_LENGTH or re.fullmatch(r"(?:sk-)?(.)\1*", key):
        return True
    if not re.fullmatch(r"(?:(?:[A-Z]?[a-z]++|[A-Z]++)(?:[ ._-]|$))++", key):
        return False
    words = split_words(key)
    if len(key) <= _MAX_PLACEHOLDER_KEY_LENGTH and (len(words) > 1 or _has_placeholder_stem(key)):
        return True
    return not _PLACEHOLDER_KEY_WORDS.isdisjoint(words)


def _has_placeholder_stem(word: str) -> bool:
    return is_placeholder(word) or bool(re.search(_PLACEHOLDER_KEY_STEM, word.lower()))


def is_random(value: str) -> bool:
    """Return whether `value` looks generated, unlike a word, number, address or identifier."""
    value = value[:_MAX_ANALYZED_LENGTH]
    if len(value) < MIN_KEY_LENGTH or not value.isascii() or " " in value:
        return False
    if re.fullmatch(rf"{_COMPOUND_IDENTIFIER}|0x[\da-fA-F]{{1,40}}|\d{{4}}-\d\d-\d\d.*", value):
        return False
    if re.search(r"\d", value):
        return bool(re.search(r"[A-Za-z]", value))
    return len(re.findall(r"[a-z][A-Z]|[A-Z]{2}[a-z]", value)) > max(2, len(value) // 7)


def is_long_random(value: str) -> bool:
    return len(value) >= _MIN_LONG_KEY_LENGTH and is_random(value)


def is_secret_value(
    name_class: NameClass, value: str, context: str = "", *, may_be_label: bool = True
) -> bool:
    """Return whether the literal `value` is a secret under a name of `name_class`.

    `context` is the surrounding text. Connection settings in it show that a word is not a label.
    """
    if len(value) < MIN_VALUE_LENGTH or value != value.strip() or is_placeholder(value):
        return False
    match name_class:
        case NameClass.AMBIGUOUS:
            return is_long_random(value)
        case NameClass.TOKEN:
            return is_random(value)
    if _mentions_secret(value):
        return False
    if not may_be_label:
        return True
    is_word = bool(re.fullmatch(r"[A-Za-z'-]+", value))
    if (is_word or " " in value) and not re.search(r"\d", value) and _is_message_catalog(context):
        return False
    return not _is_natural_language(value) or (is_word and _has_connection_setting(context))


def _has_connection_setting(context: str) -> bool:
    return bool(re.search(_CONNECTION_SETTING, context))


def _is_message_catalog(context: str) -> bool:
    """Return whether many values in `context` are phrases, as in a file of translations."""
    values = re.findall(_CATALOG_VALUE, context)
    phrase_count = sum(bool(re.match(_PHRASE, value)) for value in values)
    is_dense = phrase_count >= max(_MIN_PHRASE_COUNT, len(values) / 4)
    return is_dense and not re.search(_SERVER_SETTING, context)


def _mentions_secret(value: str) -> bool:
    """Return whether `value` is a name or message about a secret, such as `new_password`."""
    if " " not in value and not re.fullmatch(r"[A-Za-z_.:$@/-]+", value):
        return False
    return not _SECRET_WORDS.isdisjoint(split_words(value[:_MAX_ANALYZED_LENGTH]))


def _is_natural_language(value: str) -> bool:
    """Return whether `value` has the form of a label or sentence, in any script."""
    value = value[:_MAX_ANALYZED_LENGTH]
    if value.isascii():
        is_single_case = value.islower() or value.isupper()
        if not is_single_case and re.fullmatch(_LABEL, value):
            return True
        word_count = len(re.findall(r"(?<!\S)[A-Za-z][a-z']++[,.:?!]?(?!\S)", value))
        is_sentence = (
            value[0].isupper() or value[-1] in ".?!:" or not value.replace(" ", "").isalpha()
        )
        return word_count >= (2 if is_sentence else 5) or bool(
            re.search(r"\\u[\da-fA-F]{4}", value)
        )
    # Scripts without word spacing put numbers inside a sentence.
    categories = [unicodedata.category(character) for character in value]
    is_caseless = "Lo" in categories
    return is_caseless or " " in value or "Nd" not in categories
