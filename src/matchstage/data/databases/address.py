"""Names a query or a table in a database, and keeps its password out of every message."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from matchstage.errors import InputError

URL = re.compile(r"([A-Za-z][\w+:]+)://(.*)", re.DOTALL)
PARAMETER = re.compile(r"[?&]([a-z_]+)=")
POSTGRESQL, SQLITE = "postgresql", "sqlite"
HIDDEN = "***"


def is_url(source: object) -> bool:
    """Says whether a source is text such as `postgresql://host/shop`, and not a file's path."""
    return isinstance(source, str) and bool(URL.match(source))


@dataclass(frozen=True, repr=False)
class Database:
    """Names the rows of an SQL query, as a log or a catalogue. It prints without its password.

    Args:
        url: `postgresql://user:password@host:port/name` or `sqlite:///file.db`.
        query: One SELECT statement.
    """

    url: str
    query: str | None = None

    def __repr__(self) -> str:
        scheme, user, _, place, _ = self._parts()
        return f"{scheme}://{user}{'@' * bool(user)}{place}"

    @property
    def kind(self) -> str:
        """POSTGRESQL or SQLITE. SQLAlchemy's spellings, such as postgresql+psycopg, count too."""
        scheme = self._parts()[0].lower().partition("+")[0]
        if scheme not in ("postgres", POSTGRESQL, SQLITE):
            raise InputError(
                f"Cannot open {self}. A database's URL starts with postgresql:// or sqlite:///. "
                "From anything else, save the rows to a file first."
            )
        return SQLITE if scheme == SQLITE else POSTGRESQL

    @property
    def file(self) -> Path:
        """The file of an SQLite database."""
        place = self._parts()[3]
        if not place.startswith("/") or place in ("/", "/:memory:"):
            raise InputError(
                f"{self} names no file. Write sqlite:///shop.db, or sqlite:////data/shop.db "
                "for an absolute path."
            )
        return Path(unquote(place[1:]))

    @property
    def for_libpq(self) -> str:
        """The URL with its secrets escaped. libpq would quote pieces of one that has @ or /."""
        _, user, password, place, parameters = self._parts()
        login = _escaped(user) + (f":{_escaped(password)}" if password else "")
        options = "&".join(f"{key}={_escaped(value)}" for key, value in parameters.items())
        return f"{POSTGRESQL}://{login}{'@' * bool(login)}{place}{'?' * bool(options)}{options}"

    @property
    def passwords(self) -> list[str]:
        """The secrets in the URL, as they are written there."""
        _, _, password, _, parameters = self._parts()
        others = (value for key, value in parameters.items() if "password" in key)
        return list(filter(None, [password, *others]))

    def hide_passwords(self, text: str) -> str:
        """Returns `text` with stars for this URL's passwords, and for the one in PGPASSWORD."""
        spellings = {form(one) for one in self.passwords for form in (str, unquote, _escaped)}
        spellings = (spellings | {os.environ.get("PGPASSWORD", "")}) - {""}
        for secret in sorted(spellings, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return text

    def _parts(self) -> tuple[str, str, str, str, dict[str, str]]:
        """Returns the scheme, user, password, host with path, and parameters.

        urllib would cut an unescaped password at its first / or #, and call the rest a path.
        """
        if not (found := URL.match(self.url)):
            raise InputError("A database's URL starts with postgresql:// or sqlite:///.")
        start, *pairs = PARAMETER.split(found[2])
        login, _, place = ("", "", start) if start.startswith("/") else start.rpartition("@")
        user, _, password = login.partition(":")
        return found[1], user, password, place, dict(zip(pairs[::2], pairs[1::2], strict=True))


@dataclass(frozen=True)
class Table:
    """Names a table to write."""

    database: Database
    name: str

    def __str__(self) -> str:
        return f"the table {self.name} of {self.database}"

    def is_read_by(self, source: Database) -> bool:
        """Says whether a query plainly takes its rows from this table."""
        name = re.escape(self.name.rpartition(".")[2])
        uses = rf'\b(from|join|table)\s+([\w"]+\.)?"?{name}(?![\w.])'
        return str(source) == str(self.database) and bool(re.search(uses, source.query or "", re.I))


def _escaped(text: str) -> str:
    return quote(unquote(text), safe="")
