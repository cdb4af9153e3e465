"""What only the master knows of a compound target."""

import re

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.survey import Targeted
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.salt.master.master import Master

# The matchers for which the master reads its cache of grains and pillar.
_CACHED = re.compile(r"(^|\s)([GPIJ].?|S)@")


@reads
def resolve_target(master: Master, task: Task, target: str) -> Targeted:
    import salt.utils.minions

    groups = master.opts.get("nodegroups") or {}
    words = []
    for word in target.split():
        if not word.startswith("N@"):
            words.append(word)
        elif (name := word.removeprefix("N@")) in groups:
            words += ["(", *salt.utils.minions.nodegroup_comp(name, groups), ")"]
        else:
            raise HostError(Code.INVALID, f'target: the master has no nodegroup "{name}". {nearest(name, groups)}')
    expression = " ".join(words)
    found = salt.utils.minions.CkMinions(dict(master.opts)).check_minions(expression, "compound")
    return {"expression": expression, "minions": sorted(found["minions"])}


@reads
def match_minions(master: Master, task: Task, target: str) -> tuple[list[str], list[str]]:
    """Those that are known to match, and those of which the master knows too little to tell."""
    import salt.utils.minions

    if not master.opts.get("minion_data_cache"):
        raise HostError(Code.REFUSED, "target: without minion_data_cache, Salt takes every minion to match; turn it on")
    expression, opts = resolve_target(master, task, target)["expression"], dict(master.opts)
    checker = salt.utils.minions.CkMinions(opts)
    matching = checker.check_minions(expression, "compound", greedy=False)["minions"]
    accepted = checker.check_minions("*")["minions"] if _CACHED.search(expression) else []
    unknown = {minion for minion in accepted if not salt.utils.minions.get_minion_data(minion, opts)[1]}
    return sorted({*matching} - unknown), sorted(unknown)
