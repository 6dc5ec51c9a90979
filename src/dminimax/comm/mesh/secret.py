"""Mutual TLS from a shared secret: every site derives one certificate, and trusts it alone."""

import datetime
import hashlib
import os
import secrets
import ssl
import tempfile
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from dminimax.comm.mesh.addresses import Address
from dminimax.errors import DminimaxError

VARIABLE = "DMINIMAX_SECRET"
_ADVICE = f"export {VARIABLE}=$(openssl rand -hex 32), and give every site that value"
_LEAST_STRONG_LENGTH = 20


class Tls(NamedTuple):
    server: ssl.SSLContext
    client: ssl.SSLContext


def require_secret(addresses: Sequence[Address]) -> str:
    """It may be empty if no message leaves this host."""
    secret = os.environ.get(VARIABLE, "").strip()
    if not secret and (remote := [each for each in addresses if not each.is_loopback]):
        raise DminimaxError(f"{remote[0]} is not on loopback, so a secret is needed: {_ADVICE}")
    return secret


def tls_from(secret: str) -> Tls:
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    if len(secret) < _LEAST_STRONG_LENGTH:
        warnings.warn(f"{VARIABLE} is short enough to guess; better, {_ADVICE}", stacklevel=1)
    seed = hashlib.scrypt(os.fsencode(secret), salt=b"dminimax", n=2**14, r=8, p=1, dklen=32)
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name.from_rfc4514_string("CN=dminimax")
    valid = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 1, 1)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(key, None)
    certificate = signed.public_bytes(serialization.Encoding.PEM)

    # ssl reads keys only from files, so this one is locked with a password that is never stored.
    password = secrets.token_hex(32).encode()
    lock = serialization.BestAvailableEncryption(password)
    locked = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
    tls = Tls(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(locked + certificate)
        for context in tls:
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
            context.load_cert_chain(file.name, password=password)
            context.load_verify_locations(cadata=certificate.decode())
    return tls
