"""Addresses that may hold a password or a token. Their text never shows it, and neither does any error or warning."""

import re
from dataclasses import dataclass
from urllib.parse import quote, quote_plus, unquote, unquote_plus

HIDDEN = "***"
CREDENTIALS = re.compile(r"(?<=://)(?!/)\S*@")
"""The user and password. A password may hold any character, so this reaches to the last @. A local path has none."""
SECRET_OPTION = re.compile(r"(?i)([?&;][\w.-]*(?:pass|pwd|token|secret|key|sig|auth|cred|odbc)[\w.-]*=)([^&\s]+)")
MIN_PIECE_LENGTH = 4


def redact(text: str) -> str:
    """Return a text without the secrets of any address that it holds."""
    return CREDENTIALS.sub("", SECRET_OPTION.sub(rf"\1{HIDDEN}", text)) if "://" in text else text


@dataclass(frozen=True, repr=False)
class Address:
    whole: str
    """The address with its secrets. Give it only to the client that connects."""

    def __repr__(self) -> str:
        return redact(self.hide_in(self.whole) if " " in self.whole else self.whole)

    def hide_in(self, text: str) -> str:
        """Return a client's message without this address's secrets, even where it has taken the address apart."""
        for spelling in sorted(self._list_spellings(), key=len, reverse=True):
            text = text.replace(spelling, HIDDEN)
        return redact(text)

    def _list_spellings(self) -> set[str]:
        secrets = [value for _, value in SECRET_OPTION.findall(self.whole)]
        credentials = self.whole.partition("://")[2].rpartition("@")[0]
        if not credentials.startswith("/"):
            user, _, password = credentials.partition(":")
            secrets.append(password or user)  # A lone name is a token.
        plain = {decode(secret) for secret in secrets for decode in (str, unquote, unquote_plus)}
        pieces = {piece for text in plain for piece in re.split(r"[/?#@:]", text) if len(piece) >= MIN_PIECE_LENGTH}
        return {encode(text) for text in plain | pieces for encode in (str, quote, quote_plus) if text}
