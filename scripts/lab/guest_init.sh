#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process. It builds a root from the host's, and hands over to the agent.
set -e
/bin/busybox --install -s /bin
kernel=$(cat /settings/kernel)
scratch=$(cat /settings/scratch)
agent=$(cat /settings/agent)
root=$(cat /settings/root)

for module in /modules/*; do
    insmod "$module"
done

# The host's files are read-only and cached; the guest's changes to them are kept apart.
share=trans=virtio,version=9p2000.L,msize=512000
mkdir /host /changes /guest
mount -t 9p -o "$share,ro,cache=loose" host /host
if [ -n "$root" ]; then
    mkdir /devices
    mount -t devtmpfs devtmpfs /devices
    mount -t xfs /devices/vda /changes
else
    mount -t tmpfs changes /changes
fi
mkdir -p /changes/upper /changes/work
mount -t overlay -o "lowerdir=/host$root,upperdir=/changes/upper,workdir=/changes/work" root /guest

cd /guest
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
ln -s /proc/self/fd dev/fd
mkdir -p dev/shm lib/modules ".$scratch"
mount -t tmpfs -o mode=755 tmpfs run
mkdir run/lock
mount --bind "/host$kernel/lib/modules" lib/modules
# Uncached, so that each side sees at once what the other writes.
mount -t 9p -o "$share,cache=none" scratch ".$scratch"
chroot . /bin/ip -batch - </settings/network

if [ -n "$root" ]; then
    cp "/host$agent" run/agent.py
    mkdir -p run/systemd/system/multi-user.target.wants
    printf '%s\n' '[Service]' 'ExecStart=/usr/bin/python3 -I -S /run/agent.py' \
        >run/systemd/system/lab-agent.service
    ln -s ../lab-agent.service run/systemd/system/multi-user.target.wants
    exec switch_root /guest /lib/systemd/systemd
fi

# The guest must not inherit the host's iSCSI identity and logins, or its saved targets.
for folder in dev/shm etc/iscsi etc/rtslib-fb-target; do
    mount -t tmpfs -o mode=755 tmpfs "$folder"
done
# The shell stays as init, to reap orphans.
# shellcheck disable=SC2016
exec switch_root /guest /bin/bash -c '/usr/bin/python3 -I -S "$0"; exit' "$agent"
