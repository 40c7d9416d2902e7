"""Keeps secrets out of logs, pages and stored error messages."""

import re

_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s]*@")
# Any part of a web address's query may be the key, and so may a user name with no password.
_WEB_QUERY = re.compile(r"(?i)(https?://[^\s?]*\?)[^\s\"]*[^\s'\".,:;)]")
_WEB_USER = re.compile(r"(?i)(https?://)[^\s:/@]+@")
_QUERY_SECRET = re.compile(r"(?i)\b(password|pwd|token|secret|sig|signature|key)=[^\s&;'\"]+")
_known: set[str] = set()


def remember(secret: str) -> None:
    if len(secret) >= 6:  # A shorter one would blot out ordinary words and numbers.
        _known.add(secret)


def redact(text: str) -> str:
    """
    >>> redact("cannot reach postgresql://ada:p@ss@db/x?sslmode=off&password=abc")
    'cannot reach postgresql://ada:***@db/x?sslmode=off&password=***'
    >>> redact("There is no https://ada@host/l.csv?sv=2024&code=a/b.")
    'There is no https://***@host/l.csv?***.'
    """
    text = _WEB_USER.sub(r"\1***@", _WEB_QUERY.sub(r"\1***", text))
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _QUERY_SECRET.sub(r"\1=***", _URL_PASSWORD.sub(r"\1***@", text))


def masked(record: str) -> str:
    """The shape of a record that could not be split into columns, and so may hold an ignored one anywhere.

    >>> masked('7,"Ada,123-45')
    'x,"xxx,xxx-xx'
    """
    return re.sub(r"\w", "x", record)
