"""A space of names, in one rendezvous."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import final

from . import _native
from ._alarms import AlarmWatch


@final
class Domain(_native.Domain):
    """A space of names. Workers of one domain reach each other by bare names.

    `Domain(name, rendezvous=folder)` joins one. The defaults are NEARWIRE_DOMAIN, or else "local",
    and NEARWIRE_DIR, or else the user's own folder in /dev/shm. A Domain can be pickled, for
    another process to join.
    """

    def watch_alarms(self) -> AlarmWatch:
        """Starts following this domain's alarms. Those that stand now come first, as raised."""
        return AlarmWatch(_native.AlarmChanges(self))

    def __reduce__(self) -> tuple[Callable[[str], Domain], tuple[str]]:
        return partial(Domain, rendezvous=self.rendezvous), (self.name,)

    def __repr__(self) -> str:
        return f"<nearwire.Domain {self.name!r} at {str(self.rendezvous)!r}>"


def join(domain: Domain | str | None) -> Domain:
    """The domain that a `domain` argument stands for."""
    return domain if isinstance(domain, Domain) else Domain(domain)
