#!/bin/bash
# Boots one test host: host.sh IMAGE DISK. See hosts.py, which talks to it over stdin and stdout.
set -eu

# As the real root, in a mount namespace of its own.
assemble() {
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir /run/{root,proc,sys}
  mount -t overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" overlay /run/root
  # A user namespace may mount these two only where it can already see them whole.
  mount -t proc proc /run/proc
  mount -t sysfs -o ro sysfs /run/sys
  cd /run/root
  mount -t tmpfs -o mode=755 tmpfs dev
  mkdir dev/{pts,shm}
  cp -a /dev/{null,zero,full,random,urandom,tty} dev/
  mknod -m 666 dev/fuse c 10 229
  ln -s /proc/self/fd dev/fd
  ln -s pts/ptmx dev/ptmx
  ln -s fd/0 dev/stdin && ln -s fd/1 dev/stdout && ln -s fd/2 dev/stderr
}

# As process 1 and root of the new namespaces, which is a nobody outside them.
enter() {
  set -e
  mount --rbind /run/root /run/root
  cd /run/root
  mount -t proc proc proc
  mount -t sysfs -o ro sysfs sys
  mount -t tmpfs tmpfs sys/fs/cgroup
  mount -t devpts -o newinstance,ptmxmode=666,gid=5 devpts dev/pts
  mount -t tmpfs tmpfs dev/shm
  mount -t tmpfs -o mode=755 tmpfs run
  pivot_root . mnt
  umount --lazy /mnt
  cd /
  mount --make-rshared /
  set +e
}

# What systemd and cloud-init do for a boot script.
init() {
  exec >>/var/log/init.log 2>&1
  hostname "$(cat /etc/hostname)"
  ln -sf /proc/self/mounts /etc/mtab
  mkdir /run/sshd
  [ -e /etc/ssh/ssh_host_ed25519_key ] || ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
  /usr/sbin/sshd -E /var/log/sshd.log
  (
    for script in /var/lib/cloud/scripts/per-boot/*; do [ ! -e "$script" ] || "$script"; done
    [ -e /booted ] || { touch /booted && /user-data; }
  ) </dev/null &
  trap 'shut_down 0' USR2
  trap 'shut_down 75' USR1
  # Its input closes when the tests end, however they do.
  while read -r -t 0.2 || [ $? -gt 128 ]; do :; done
}

shut_down() {
  kill -TERM -1
  sleep 0.3
  exit "$1"
}

assemble "$@"
exec env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
  unshare --user --keep-caps --net --uts --ipc --mount --pid --fork bash -c '
    echo ready && read -r &&
      exec setpriv --reuid 0 --regid 0 --clear-groups --inh-caps=-all bash -c "$0"' \
  "$(declare -f enter init shut_down); enter; init"
