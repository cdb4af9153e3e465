"""Runs the named groups of rows, or all. It fails only on a count or a failure, never on a time."""

import sys

from bench import guests, hosts, large_files, peers, simulated
from bench.fleet import Fleet

# `growth` is last, since its minions stay.
ORDER = (
    *(guests.one, guests.thousand, guests.creating, guests.previewing, guests.crowd, peers.others),
    *(guests.ten_thousand, guests.full_host, large_files.moving, large_files.fetching),
    *(simulated.thousand_hosts, hosts.growth),
)
GROUPS = {group.__name__: group for group in ORDER}

if __name__ == "__main__":
    fleet, names = Fleet(), sys.argv[1:] or list(GROUPS)
    print("| Work | Ours, in seconds | Against | Result | Goal | Met |\n| --- | --- | --- | --- | --- | --- |")
    for name in names:
        fleet.clear()
        GROUPS[name](fleet)
    fleet.close()
