"""A site's key, which is its own or follows from a shared secret, and TLS that is pinned to one."""

import datetime
import hashlib
import os
import secrets
import ssl
import tempfile
import warnings
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from dminimax.errors import DminimaxError

VARIABLE = "DMINIMAX_SECRET"
ADVICE = f"export {VARIABLE}=$(openssl rand -hex 32), and give every site that value"
_LEAST_STRONG_LENGTH = 20
_PEM = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8


class Identity:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key, self.public = key, key.public_key().public_bytes_raw().hex()
        self.fingerprint = fingerprint_of(self.public)
        name = x509.Name.from_rfc4514_string(f"CN={self.fingerprint}")
        valid = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 1, 1)
        self._signed = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(
            key, None
        )
        self.certificate = self._signed.public_bytes(serialization.Encoding.DER)
        self.context = lru_cache(1024)(self._context)

    @classmethod
    def from_secret(cls) -> "Identity | None":
        if not (secret := os.environ.get(VARIABLE, "").strip()):
            return None
        if len(secret) < _LEAST_STRONG_LENGTH:
            warnings.warn(f"{VARIABLE} is short enough to guess; better, {ADVICE}", stacklevel=1)
        seed = hashlib.scrypt(os.fsencode(secret), salt=b"dminimax", n=2**14, r=8, p=1, dklen=32)
        return cls(Ed25519PrivateKey.from_private_bytes(seed))

    @classmethod
    def from_file(cls, path: Path) -> "Identity":
        try:
            with path.open("rb") as file:
                key = serialization.load_pem_private_key(file.read(2**16), None)
        except OSError as error:
            raise DminimaxError(f"cannot read the key {path}: {error.strerror}") from error
        except (TypeError, UnsupportedAlgorithm, ValueError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise DminimaxError(f"{path} is not a key that `dminimax key` has made")
        if path.stat().st_mode & 0o007:
            warnings.warn(f"others can read the key {path}; run chmod 600 on it", stacklevel=1)
        return cls(key)

    @classmethod
    def create(cls, path: Path) -> "Identity":
        key = Ed25519PrivateKey.generate()
        try:
            with os.fdopen(
                os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb"
            ) as file:
                file.write(key.private_bytes(*_PEM, serialization.NoEncryption()))
        except FileExistsError:
            raise DminimaxError(f"{path} exists already, and is left as it is") from None
        except OSError as error:
            raise DminimaxError(f"cannot write {path}: {error.strerror}") from error
        return cls(key)

    def sign(self, message: bytes) -> str:
        return self._key.sign(message).hex()

    def _context(self, theirs: bytes, is_server: bool) -> ssl.SSLContext:
        """It trusts that certificate alone."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=theirs)
        # ssl reads keys only from files, so this one is locked, by a password that is not kept.
        password = secrets.token_hex(32).encode()
        locked = self._key.private_bytes(*_PEM, serialization.BestAvailableEncryption(password))
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(locked + self._signed.public_bytes(serialization.Encoding.PEM))
            context.load_cert_chain(file.name, password=password)
        return context


def fingerprint_of(public: str) -> str:
    return hashlib.sha256(bytes.fromhex(public)).hexdigest()


def fingerprint_in(certificate: bytes) -> str | None:
    try:
        key = x509.load_der_x509_certificate(certificate).public_key()
    except (UnsupportedAlgorithm, ValueError, x509.InvalidVersion):
        return None
    return (
        fingerprint_of(key.public_bytes_raw().hex()) if isinstance(key, Ed25519PublicKey) else None
    )


def is_signed(message: bytes, public: str, signature: str) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public))
        key.verify(bytes.fromhex(signature), message)
    except (InvalidSignature, ValueError):
        return False
    return True
