#!/bin/sh
# Mounts this volume. LXC runs it before it starts a container that has the volume.
set -e
PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd "$(dirname "$0")"
exec 9<.
flock 9
mkdir -p mount
mountpoint -q mount || mount -t xfs -o loop,nosuid,nodev ./disk.img ./mount
