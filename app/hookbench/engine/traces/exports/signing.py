"""The Ed25519 key with which this installation signs its exports."""

import hashlib
from contextlib import suppress
from pathlib import Path

import filelock
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from hookbench.engine.errors import FileError
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, read_text, write_bytes

_DOMAIN_SEPARATOR = b"hookbench-trace\n"


def load_signing_key(journal_path: Path) -> Ed25519PrivateKey:
    """Return the key stored next to `journal_path`, creating it on first use."""
    path = journal_path.with_suffix(".key")
    with filelock.FileLock(journal_path.with_suffix(".lock"), mode=PRIVATE_FILE_MODE):
        if not path.exists():
            key_format = pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
            write_bytes(
                path, Ed25519PrivateKey.generate().private_bytes(*key_format), PRIVATE_FILE_MODE
            )
    invalid_key_error = FileError(
        path, "is not an Ed25519 private key. Restore it, or delete it to generate a new key"
    )
    try:
        key = pem.load_pem_private_key(read_text(path).text.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise invalid_key_error from error
    if not isinstance(key, Ed25519PrivateKey):
        raise invalid_key_error
    return key


def get_local_fingerprint(journal_path: Path) -> str:
    """Return this installation's fingerprint, or "" if its key is missing or invalid."""
    if journal_path.with_suffix(".key").exists():
        with suppress(FileError):
            return compute_fingerprint(get_public_key(load_signing_key(journal_path)))
    return ""


def get_public_key(key: Ed25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def compute_fingerprint(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()[:32]


def sign_digest(key: Ed25519PrivateKey, digest: bytes) -> bytes:
    return key.sign(_DOMAIN_SEPARATOR + digest)


def is_valid_signature(public_key: bytes, digest: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, _DOMAIN_SEPARATOR + digest)
    except InvalidSignature, ValueError:
        return False
    return True
