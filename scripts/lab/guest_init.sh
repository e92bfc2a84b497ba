#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process. It builds a root from the host's, and hands over to the agent.
set -e
/bin/busybox --install -s /bin
kernel=$(cat /settings/kernel)
scratch=$(cat /settings/scratch)
agent=$(cat /settings/agent)

for module in /modules/*; do
    insmod "$module"
done

# The host's files are read-only and cached; the guest's changes to them stay in its memory.
share=trans=virtio,version=9p2000.L,msize=512000
mkdir /host /changes /guest
mount -t 9p -o "$share,ro,cache=loose" host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /guest

cd /guest
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
ln -s /proc/self/fd dev/fd
mkdir -p dev/shm lib/modules
# The guest must not inherit the host's iSCSI identity and logins, or its saved targets.
for folder in run dev/shm etc/iscsi etc/rtslib-fb-target; do
    mount -t tmpfs -o mode=755 tmpfs "$folder"
done
mkdir run/lock
mount --bind "/host$kernel/lib/modules" lib/modules
# Uncached, so that each side sees at once what the other writes.
mount -t 9p -o "$share,cache=none" scratch ".$scratch"

# The shell stays as init, to reap orphans.
# shellcheck disable=SC2016
exec switch_root /guest /bin/bash -c '/usr/bin/python3 -I -S "$0"; exit' "$agent"
