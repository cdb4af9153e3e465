"""What `--help` says before and after the options. argparse prints it as it is, so lines fit in 80 columns."""

MAIN = """\
The companion command of the Pulumi provider for Salt. It prepares and checks
your Salt fleet, lists what runs on it, and summarizes previews for CI.

A "guest" is a VM or a container, and a "host" is a machine that runs guests.
Commands reach Salt through salt-api (--api-url), or directly on the master
(--master-config). With neither, Salt runs embedded, and the only host is this
machine, named "local".

Run `pulumi-salt COMMAND --help` for the details of a command."""

INSTALL = """\
Installs the host package, which is the set of Salt modules that the provider
calls, on the master and on each minion that has libvirt or LXC. Run it once
to begin with, after each upgrade of the provider, and for each new host.

It writes the modules into the master's file_roots, and has the master and the
hosts sync them. If the file server cannot serve them, it copies them into the
master's extension_modules, and installs them into Salt's Python on each host.
It restarts nothing.

Run it as root on the master with --master-config, or through salt-api as a
user with the installer's rights from the manual's page "Setting up". With
--to it only writes files, and needs no access to Salt."""

INSTALL_END = """\
exit codes:
  0  the package is installed on the master and on each host that was found
  1  the installation failed on the master or on a host
  2  the command line is wrong

examples:
  pulumi-salt install
  pulumi-salt install 'kvm*' --master-config /etc/salt/master"""

DOCTOR = """\
Checks the master and each host: whether it answers, whether it has this
version of the host package (see `install`), which rights you have on it, and
which drivers work. Each finding is marked "ok", "note" or "FAIL", and says
how to fix what is wrong.

It changes nothing. A salt-api user needs the right to pulumi_host.read, and
to file.find to discover hosts that lack the host package."""

DOCTOR_END = """\
exit codes:
  0  no check failed
  1  a check failed, or Salt could not be reached
  2  the command line is wrong

examples:
  pulumi-salt doctor
  pulumi-salt doctor kvm1 --json"""

CHECK_ESXI = """\
Tests the provider against one of your ESXi hosts, and prints a report. It
reads the host's settings, and then creates, changes and deletes one small VM
named `pulumi-salt-check-*`. It changes no setting of the host and no other VM.

The report masks passwords, addresses and names, so that you can share it.
Errors on standard error are not masked.

The ESXi host must be set up as an endpoint or a proxy minion. A salt-api user
needs the rights to pulumi_host.read and pulumi_host.apply, or only the first
with --read-only."""

CHECK_ESXI_END = """\
exit codes:
  0  every step succeeded
  1  a step failed, or the host could not be reached
  2  the command line is wrong

example:
  pulumi-salt check-esxi esx03@jump1 --datastore datastore1"""

LIST = """\
Lists every VM and container on the hosts, and the other resources that stacks
have created or changed, such as volumes, pools, networks and images. The
column OWNER shows the URN of the resource that manages each.

It changes nothing in Salt or on a host. A salt-api user needs the right to
pulumi_host.read."""

LIST_END = """\
exit codes:
  0  the list is complete
  1  a host is missing from the list, wholly or in part, or another error
  2  the command line is wrong

examples:
  pulumi-salt list 'kvm*'
  pulumi stack export | pulumi-salt list --orphans
  pulumi-salt list --import-file import.json"""

HOSTS = """\
Shows each host with its drivers, its number of guests, and its used and free
CPUs, memory and storage. A guest's CPUs and memory count as used whether the
guest runs or not.

It changes nothing. A salt-api user needs the right to pulumi_host.read."""

HOSTS_END = """\
exit codes:
  0  every host answered
  1  a host is missing from the table, wholly or in part, or another error
  2  the command line is wrong

example:
  pulumi-salt hosts 'kvm*'"""

DRAIN = """\
Marks a host as drained for maintenance, and lists the guests and volumes that
are still on it. The provider does not choose a drained host for a new guest.

The command itself moves nothing. The next `pulumi up` of each stack moves the
guests whose host the provider chose. A guest whose program sets `host` stays
until you change that. Run the command again to see what is left.

The mark is stored on the master and applies to every stack, so embedded Salt
cannot drain. A salt-api user needs the right to pulumi_host.read, and to the
runner pulumi_host.apply."""

DRAIN_END = """\
exit codes:
  0  the host is drained and empty
  1  something is still on the host, it did not answer, or another error
  2  the command line is wrong

example:
  pulumi-salt drain kvm1    # lists what is on the host
  pulumi up                 # in each stack that the list names
  pulumi-salt drain kvm1    # exits with 0 once the host is empty"""

UNDRAIN = """\
Removes the mark that `drain` has set, so that the provider can choose the
host for guests again. The command itself moves nothing. If guests of a spread
group had to share a host, the next `pulumi up` of their stack separates them.

It needs a master. A salt-api user needs the rights to the runners
pulumi_host.read and pulumi_host.apply."""

UNDRAIN_END = """\
exit codes:
  0  the host is not drained
  1  the host is unknown, or another error
  2  the command line is wrong

example:
  pulumi-salt undrain kvm1"""

DISOWN = """\
Releases a VM or container from the stack that owns it. A guest belongs to the
stack that last created or updated it, and no other stack can delete it. Run
this after you have imported a guest into another stack, so that the new stack
can delete it without updating it first.

It only clears the owner in the provider's record of the guest. The guest and
the stacks' state are not changed. A salt-api user needs the rights to
pulumi_host.read and pulumi_host.apply."""

DISOWN_END = """\
exit codes:
  0  the guest belongs to no stack
  1  the guest was not found, or another error
  2  the command line is wrong

example:
  pulumi-salt disown kvm1/web"""

CONSOLE = """\
Prints what a VM or container has written to its console since it was started,
or saves a screenshot. The log is available on libvirt, LXC and Nova, and
screenshots on libvirt and ESXi. You cannot type into the console.

It does not change the guest. A console may show secrets, so a salt-api user
needs the right to pulumi_host.apply as well as to pulumi_host.read."""

CONSOLE_END = """\
exit codes:
  0    the log was printed, or the screenshot saved
  1    the guest was not found, it has no log or screen, or another error
  2    the command line is wrong
  130  Ctrl-C, which is how --follow ends

examples:
  pulumi-salt console kvm1/web --follow
  pulumi-salt console kvm1/web --screenshot web.png"""

SUMMARY = """\
Turns the output of `pulumi preview --json` into a Markdown table of each
change and its impact, for a pull request. The exit code lets CI fail on
changes, on drift, or on an impact above a limit.

It changes nothing, and needs no access to Salt. It runs `pulumi stack export`
to find deletions that an earlier `pulumi up` has postponed, so run it in the
project's directory, or give --state."""

SUMMARY_END = """\
exit codes:
  0  nothing changes
  1  the preview failed, a host did not answer, or the command line or the
     input is wrong
  2  there are changes or drift
  3  a change is above --max-impact

examples:
  pulumi preview --json | pulumi-salt summary --max-impact REBOOT
  pulumi preview --refresh --json | pulumi-salt summary"""
