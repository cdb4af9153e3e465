"""The databases and users of one running engine.

SQL goes to the engine's own client on its standard input, over the local socket, so no process list shows it. It holds
a password's verifier and never the password.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from pulumi_salt_host.plan.databases import is_same_spelling
from pulumi_salt_host.protocol.databases import ANY_HOST, LiveDatabase
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import DatabaseEngine, DatabaseInstanceDatabase, DatabaseInstanceUser


@dataclass
class Account:
    verifier: str | None
    """None if it cannot log in with a password."""
    whole: set[str] = field(default_factory=set)
    """The databases on which it has every privilege."""
    any: set[str] = field(default_factory=set)


Accounts = dict[str, Account]
"""Those of one user, by host."""


class Catalog(ABC):
    engine: ClassVar[DatabaseEngine]

    def __init__(self, allowed: list[str] | None = None, is_instance: bool = False) -> None:
        self.allowed = allowed
        self.is_instance = is_instance

    @abstractmethod
    def run(self, sql: str) -> str: ...

    @abstractmethod
    def databases(self) -> dict[str, LiveDatabase]: ...

    @abstractmethod
    def check_new_database(self, wanted: DatabaseInstanceDatabase) -> None: ...

    @abstractmethod
    def create_database(self, wanted: DatabaseInstanceDatabase) -> None: ...

    def make_private(self, names: Iterable[str]) -> None:  # noqa: B027
        """Only those who are granted them may then enter."""

    @abstractmethod
    def describe_database(self, name: str, description: str) -> None: ...

    @abstractmethod
    def has_tables(self, name: str) -> bool: ...

    @abstractmethod
    def drop_database(self, name: str) -> None: ...

    @abstractmethod
    def users(self) -> dict[str, Accounts]: ...

    @abstractmethod
    def hosts_of(self, user: DatabaseInstanceUser) -> list[str]:
        """Of the accounts that it needs."""

    @abstractmethod
    def verifier_of(self, password: str, like: str | None = None) -> str:
        """Equal to `like` if that is one of this password."""

    @abstractmethod
    def put_account(self, name: str, host: str, verifier: str | None) -> None: ...

    @abstractmethod
    def grant(self, name: str, host: str, database: str) -> None: ...

    @abstractmethod
    def revoke(self, name: str, host: str, database: str) -> None: ...

    def check_leaving(self, name: str, hosts: Collection[str]) -> None:  # noqa: B027
        """Refuses if a user that stays cannot do without these accounts."""

    @abstractmethod
    def drop_account(self, name: str, host: str) -> None:
        """What it has made stays."""

    def answers(self) -> bool:
        try:
            self.run("SELECT 1;")
        except (HostError, FileNotFoundError, KeyError):
            # The last is for a user that the system lacks.
            return False
        return True

    def check_database(self, wanted: DatabaseInstanceDatabase, live: LiveDatabase | None) -> None:
        if live is None:
            self.check_new_database(wanted)
            return
        for key in ("characterSet", "collation"):
            if key in wanted and not is_same_spelling(wanted[key], live[key]):
                reason = (
                    f'the database "{live["name"]}" already exists, with {live[key]}; '
                    "give that value, or leave the property out"
                )
                raise HostError(Code.INVALID, f"{key}: {reason}")

    def own_accounts(self, accounts: Accounts, *declared: DatabaseInstanceUser) -> Accounts:
        """Outside an instance, an account of the same name at another host is somebody else's."""
        hosts = {host for user in declared for host in self.hosts_of(user)}
        return {host: account for host, account in accounts.items() if self.is_instance or host in hosts}

    def check_user(self, wanted: DatabaseInstanceUser, own: Accounts) -> None:
        if not own and "password" not in wanted:
            raise HostError(Code.INVALID, f'password: the user "{wanted["name"]}" is new, and needs one')
        self.check_leaving(wanted["name"], own.keys() - self.hosts_of(wanted))

    def put_user(self, wanted: DatabaseInstanceUser, own: Accounts, revoked: Collection[str]) -> None:
        name, hosts = wanted["name"], self.hosts_of(wanted)
        kept = next((account.verifier for account in own.values() if account.verifier), None)
        verifier = self.verifier_of(wanted["password"], kept) if "password" in wanted else kept
        for host in hosts:
            account = own.get(host)
            if account is None or account.verifier != verifier:
                self.put_account(name, host, verifier)
            for database in sorted({*wanted.get("databases", [])} - (account.whole if account else set())):
                self.grant(name, host, database)
            for database in sorted(account.any & {*revoked}) if account else ():
                self.revoke(name, host, database)
        for host in sorted(own.keys() - hosts):
            self.drop_account(name, host)

    def view_of_user(self, declared: DatabaseInstanceUser, own: Accounts) -> DatabaseInstanceUser:
        """A part of the privileges is too little on a database of its own, and too much on another."""
        given, accounts = declared.get("databases", []), own.values()
        has = [name for name in given if all(name in account.whole for account in accounts)]
        has += sorted({name for account in accounts for name in account.any} - {*given})
        is_in_place = own.keys() == {*self.hosts_of(declared)}
        host = declared.get("host", ANY_HOST) if is_in_place else f"at {', '.join(sorted(own))}"
        view: DatabaseInstanceUser = {"name": declared["name"], "host": host, "databases": has}
        password = declared.get("password")
        if password and all(each.verifier == self.verifier_of(password, each.verifier) for each in accounts):
            view["password"] = password
        return view
