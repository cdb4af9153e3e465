# Sourced by the scripts in this folder. It leaves them at the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

ROOT=$PWD
TOOLS=$ROOT/.tools
# Debian keeps libvirtd and mkfs.fat off an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }

fail() {
    echo "error: $*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

conda_client() {
    type -P micromamba || type -P mamba || type -P conda
}

# conda_install PREFIX PACKAGE...
conda_install() {
    local prefix=$1
    shift
    say "Installing $* from conda-forge into ${prefix#"$ROOT"/}"
    rm -rf "$prefix"
    CONDA_PKGS_DIRS=$TOOLS/cache/conda "$(conda_client)" create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >&2
}

# The links by which systemd and SysV init start services at boot.
enabling_links() {
    find /etc/systemd/system/*.{wants,requires} /etc/rc[2-5S].d -type l ! -name 'K*' 2>/dev/null | sort || true
}

# install_without_services PACKAGE...
# Debian starts and enables what a package brings, such as lxc-net with its bridge. What was enabled before stays so.
install_without_services() {
    local before link status=0
    before=$(enabling_links)
    as_root env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 \
        apt-get install --yes -qq --no-install-recommends -o Dpkg::Use-Pty=0 "$@" >/dev/null || status=$?
    for link in $(comm -13 <(echo "$before") <(enabling_links)); do
        # As `systemctl disable` and `update-rc.d disable` do, so that an upgrade leaves it disabled.
        if [[ $link == /etc/rc* ]]; then
            as_root mv "$link" "${link%/*}/K01${link##*/S??}"
        else
            as_root rm "$link"
        fi
    done
    return $status
}

# with_dependencies PACKAGE...
# Prints them, and those of their dependencies that this machine lacks.
with_dependencies() {
    local plan
    simulate() { apt-get install --simulate --no-install-recommends "$@"; }
    plan=$(simulate "$@" 2>/dev/null) || plan=$(as_root apt-get update -qq && simulate "$@") || fail "cannot find $*"
    printf '%s\n' "$@"
    # The line of an upgrade has the old version in brackets.
    awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }' <<<"$plan"
}

# merge_usr FOLDER
# Moves what unpacked packages have in /bin, /sbin and /lib to where an installed system has it.
merge_usr() {
    local name
    for name in bin sbin lib; do
        [[ -d $1/$name ]] || continue
        cp --archive --link --force "$1/$name" "$1/usr/"
        rm -rf "${1:?}/$name"
    done
}

# unpack_into FOLDER PACKAGE...
unpack_into() {
    local folder=$1 work package
    shift
    work=$(mktemp -d)
    download() { (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@"); }
    download "$@" 2>/dev/null || { as_root apt-get update -qq && download "$@"; } || fail "cannot download $*"
    rm -rf "$folder"
    for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
    rm -rf "$work"
}
