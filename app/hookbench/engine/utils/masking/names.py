"""Classification of variable, key and column names by the kind of secret that they hold."""

import re
from enum import Enum, auto
from functools import lru_cache


class NameClass(Enum):
    PASSWORD = auto()
    """Any literal value is a secret."""
    TOKEN = auto()
    """A random value is a secret, and so is any literal value of an environment variable."""
    AMBIGUOUS = auto()
    """Only a long random value is a secret."""


def _split_vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


NAME_KEYWORDS = ("pass", "pw", "secret", "token", "key", "auth", "credential", "salt")
"""Each name that `classify_name` accepts contains one of these, in lowercase."""

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PASSWORD_SUFFIXES = (
    *("password", "passwd", "passphrase", "secret", "secretkey"),
    *("requirepass", "masterauth", "dbpass", "storepass", "keypass", "sshpass", "rootpw", "bindpw"),
)
_TOKEN_SUFFIXES = ("token", "apikey", "accesskey", "privatekey", "authkey", "appkey")
_VARIANT_WORDS = _split_vocabulary(
    "prod production dev development staging stage test live local old new primary secondary "
    "base data value b hex raw plain plaintext string str v confirmation"
)
_ATTRIBUTE_WORDS = _split_vocabulary(
    "id ids name names file filename path dir url uri endpoint type kind label title hint header "
    "prefix suffix length size count limit pattern regex format algorithm version ref arn field "
    "param env var address sock fingerprint thumbprint sha checksum digest etag expiry ttl timeout "
    "chars characters alphabet oid uuid guid index"
)
_PREDICATE_WORDS = _split_vocabulary(
    "min max num is has use uses enable disable allow require show hide ask skip forgot forgotten "
    "lost reset change confirm enter invalid wrong incorrect missing existing"
)
_NON_SECRET_QUALIFIERS = _split_vocabulary(
    # Pagination and idempotency.
    "page paging pagination next prev previous continuation continue cursor sync delta resume "
    "scroll start starting forward backward marker idempotency cancel cancellation progress lock "
    # Tokenizers.
    "eos bos pad unk sep cls mask stop end special first last "
    "public publishable"
)
_LOOKUP_KEY_QUALIFIERS = _NON_SECRET_QUALIFIERS | _split_vocabulary(
    "cache sort partition primary foreign row range hash object routing group lookup index unique "
    "pub site host gpg"
)
_SECRET_KEY_QUALIFIERS = _split_vocabulary(
    "api access account private priv encryption encrypt decryption crypt crypto cipher aes signing "
    "master license licence client app application auth hmac jwt subscription shared preshared "
    "deploy admin consumer role webhook validation"
)
_ACCOUNT_WORDS = _split_vocabulary(
    "db database mysql postgres pg mongo redis rabbitmq smtp mail email imap ftp ssh ldap bind "
    "proxy admin root user auth login default keystore become wifi"
)


def split_words(text: str) -> list[str]:
    """Return the lowercase words and numbers of an identifier in any naming convention."""
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(4096)
def classify_name(name: str) -> NameClass | None:
    """Return the class of secret that `name` denotes, or `None` if it denotes no secret."""
    words = [word for word in split_words(name) if not word.isdigit()]
    while words and words[-1] in _VARIANT_WORDS:
        words.pop()
    if not words or words[-1] in _ATTRIBUTE_WORDS:
        return None
    for index in reversed(range(len(words))):
        qualifier = words[index - 1] if index else ""
        if name_class := _classify_word(words[index], qualifier, is_uppercase=name.isupper()):
            is_exact = index == len(words) - 1 and qualifier not in _PREDICATE_WORDS
            return name_class if is_exact else NameClass.AMBIGUOUS
    return None


def _classify_word(word: str, qualifier: str, *, is_uppercase: bool) -> NameClass | None:
    if word.endswith(_PASSWORD_SUFFIXES) or (qualifier, word) == ("secret", "key"):
        return NameClass.PASSWORD
    if word in ("pass", "pw", "pwd"):
        if qualifier in _ACCOUNT_WORDS or (not qualifier and word != "pass"):
            return NameClass.PASSWORD
        return None if qualifier in _NON_SECRET_QUALIFIERS else NameClass.TOKEN
    if word.endswith(_TOKEN_SUFFIXES):
        is_excluded = word.removesuffix("token").removeprefix("next") in _NON_SECRET_QUALIFIERS
        if is_excluded or word == "nexttoken":
            return None
        return None if word == "token" and qualifier in _NON_SECRET_QUALIFIERS else NameClass.TOKEN
    if word == "key":
        if qualifier in _SECRET_KEY_QUALIFIERS:
            return NameClass.TOKEN
        is_variable = is_uppercase and qualifier not in _LOOKUP_KEY_QUALIFIERS
        return NameClass.AMBIGUOUS if is_variable else None
    return NameClass.AMBIGUOUS if word in ("auth", "credential", "credentials", "salt") else None
