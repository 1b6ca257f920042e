#!/bin/bash
# Process 1 of a machine. When it ends, the kernel ends all the others.
set -euo pipefail
shopt -s nullglob
name=$1 disk=$2 stage=$3

hostname "$name"
mount -t sysfs machine /sys
mount -t cgroup2 -o ro machine /sys/fs/cgroup
# The stage lies under /run, and the working folder still leads there once that is covered.
cd "$stage"
mount -t tmpfs machine /run
mkdir -p "$stage" /run/units
mount --no-canonicalize --bind . "$stage"
cd /
for folder in etc usr/local var/lib var/log; do mount --bind "$disk/$folder" "/$folder"; done
mount --make-rshared /

trap exit USR1
mkfifo /run/units-to-start
(while read -r unit; do systemctl start "$unit" || true; done <>/run/units-to-start) &
for unit in /etc/systemd/system/multi-user.target.wants/*; do systemctl start "${unit##*/}"; done
echo Booted.
wait
