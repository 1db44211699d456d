"""Telling which variables hold secrets, from their names and their values."""

from __future__ import annotations

import re
from collections.abc import Iterator

# A name is read as words in capitals, however it was spelled.
# fmt: off
_SECRET_ENDINGS = (
    "PASSWORD", "PASSWORDS", "PASSWD", "PASSWDS", "PASSPHRASE", "SECRET", "SECRETS", "TOKEN",
    "APIKEY", "SECRETKEY", "ACCESSKEY", "PRIVATEKEY", "CREDENTIAL", "CREDENTIALS",
)
"""A word may start with anything: PGPASSWORD."""
_SECRET_WORDS = {"KEY", "KEYS", "PASS", "PW", "PWD", "PAT", "AUTH", "AUTHORIZATION", "SALT"}
_QUALIFIERS = {
    "VALUE", "BASE", "DEV", "TEST", "STAGING", "PROD", "PRODUCTION", "LIVE", "OLD", "NEW",
}
"""What may follow in the name of a secret: TOKEN_PROD."""
_ABOUT_A_SECRET = {
    "FILE", "PATH", "DIR", "URL", "URI", "HOST", "ENDPOINT", "ID", "NAME", "USER", "USERNAME",
    "SOCK", "TYPE", "MODE", "HEADER", "PREFIX", "LENGTH", "TTL", "ALGORITHM", "PROVIDER",
    "BACKEND", "DOMAIN", "MODEL",
}
"""A name that ends so holds no secret itself: TOKEN_URL."""
_LOOKUP_KEYS = (
    "CACHE_KEY", "SORT_KEY", "PARTITION_KEY", "PRIMARY_KEY", "FOREIGN_KEY", "ROUTING_KEY",
    "STORAGE_KEY", "PROJECT_KEY", "OBJECT_KEY", "S3_KEY",
)
# fmt: on
_SECRET_OF_SOMETHING = (
    r"(PASSW(OR)?D|SECRET|API_KEY)_(?!MIN|MAX|HASHER|RESET|POLICY|EXPIR|REQUIRE|ROTAT|MANAGER)"
)
"""PASSWORD_MYSQL is one, but PASSWORD_MIN_AGE is a setting."""

# Values.
_PLACEHOLDER = (
    r"(?i)(sk-)?(your|replace|insert|put|enter)[-_ ][a-z_ -]+|change[-_ ]?(me|this|it)[a-z_ -]*"
    r"|\w{0,4}[-_]?(x{3,}|\.{3}|\*{3,})|<.*>|\$\{\w+\}|true|false|yes|no|on|off|none|null|todo|[01]"
)
"""your-key-here, changeme, sk-xxx, <token>, ${TOKEN}, or a switch."""
_FILE_PATH = r"(~|\.\.?|[A-Z]:)?([/\\][\w .-]+)+\.\w{2,4}"
_WORD = r"([A-Z]?[a-z]{1,15}|[A-Z]{1,15})\d{0,3}|\d{0,5}[smhd]?"
"""east, v2, 443 or 30s."""
_URL_PASSWORD = r"://([^\s:/@]*:)([^\s/]+)@"
"""postgres://user:PASSWORD@host"""
_TOKEN_IN_A_VALUE = r"://([\w-]{20,})@|^Bearer (\S{16,})|/(?:services|webhooks)/\S+/([\w-]{20,})"
"""https://TOKEN@host, Bearer TOKEN, or the end of a webhook's address."""
_FIELD = r"[?&;] ?([a-zA-Z_]+)=([^&;\s]+)"
"""Of a query or a connection string: &token=VALUE, ;Password=VALUE."""


def secrets_in(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Each secret in one variable, with the text that stands before it wherever it is set."""
    for secret, lead in _candidates(name, value):
        if secret in name or re.fullmatch(_PLACEHOLDER, secret) or re.fullmatch(_FILE_PATH, secret):
            continue
        yield secret, lead


def _candidates(name: str, value: str) -> Iterator[tuple[str, str]]:
    """The whole value, and parts of an address, a connection string or a header."""
    if _is_secret(name, value):
        yield value, name
    if "@" in value and (login := re.search(_URL_PASSWORD, value)):
        yield login[2], "://" + login[1]
    if ("://" in value or "Bearer" in value) and (token := re.search(_TOKEN_IN_A_VALUE, value)):
        yield "".join(token.groups("")), name
    for field, part in re.findall(_FIELD, value):
        if _is_secret(field, part):
            yield part, field


def _is_secret(name: str, value: str) -> bool:
    """API_KEY names a secret. TOKEN_EXPIRY or CACHE_KEY holds one only if its value says so."""
    name = re.sub(r"-|(?<=[a-z])(?=[A-Z])", "_", name).upper()
    words = re.findall("[A-Z]+", name.removeprefix("PWD"))  # the shell's is a folder
    words = [word for word in words if word not in _QUALIFIERS]
    secret = [word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words]
    if not any(secret) or _is_public(name):
        return False
    if secret[-1] and not name.endswith(_LOOKUP_KEYS):
        return True
    if re.search(_SECRET_OF_SOMETHING, name):
        return True
    return is_strong(value) and not _is_words(value)


def _is_public(name: str) -> bool:
    if "PUBLIC" in name or "PUBLISHABLE" in name:
        return True
    return name.startswith("GIT_CONFIG_") or name.split("_")[-1] in _ABOUT_A_SECRET


def is_strong(value: str) -> bool:
    """Unlikely to occur by chance in source code or prose."""
    mixed = re.search(r"[^\W\d_]", value) and re.search(r"[\d!@#$%^&*+=?]", value)
    return len(value) >= 16 or (len(value) >= 8 and bool(mixed))


def _is_words(value: str) -> bool:
    """Such as `us-east-1`, `client_credentials` or an address."""
    return all(re.fullmatch(_WORD, part) for part in re.split(r"[-_./:, ]", value))
