"""Keeps secrets out of logs, pages and stored error messages."""

import re

_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s]*@")
_QUERY_SECRET = re.compile(r"(?i)\b(password|pwd|token|secret|signature|key)=[^\s&;'\"]+")
_known: set[str] = set()


def remember(secret: str) -> None:
    if len(secret) >= 6:  # A shorter one would blot out ordinary words and numbers.
        _known.add(secret)


def redact(text: str) -> str:
    """
    >>> redact("cannot reach postgresql://ada:p@ss@db/x?sslmode=off&password=abc")
    'cannot reach postgresql://ada:***@db/x?sslmode=off&password=***'
    """
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _QUERY_SECRET.sub(r"\1=***", _URL_PASSWORD.sub(r"\1***@", text))
