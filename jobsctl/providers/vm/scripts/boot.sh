# Runs as root at the first boot: sets up users and SSH, and starts supervisor.sh (life.sh on the
# VM). A step that fails must not keep that from starting, as it is what powers the VM off.

if [ -z "$JOB_USER" ]; then
  JOB_USER=$(id -nu 1000 2>/dev/null || echo ubuntu)
  echo "JOB_USER=$JOB_USER" >>settings
fi
id "$JOB_USER" || useradd -m -s /bin/bash -p '*' "$JOB_USER"
id "$LOGIN" || useradd -m -r -s /bin/sh -p '*' "$LOGIN"
mkdir -p /etc/sudoers.d
printf '%s ALL=(ALL) NOPASSWD:ALL\n' "$LOGIN" "$JOB_USER" >/etc/sudoers.d/jobsctl
# Otherwise the end of any SSH session removes the job's shared memory.
loginctl enable-linger "$JOB_USER"

# Before the slow steps: a reboot does not run this script again.
every_boot=/var/lib/cloud/scripts/per-boot/jobsctl
mkdir -p "${every_boot%/*}"
printf '#!/bin/sh\ncd %s && setsid -f bash life.sh </dev/null >>boot.log 2>&1\n' "$PWD" >$every_boot
chmod +x $every_boot
$every_boot

install -d -m 700 -o "$LOGIN" "/home/$LOGIN/.ssh"
echo "$CONTROLLER_KEY" >"/home/$LOGIN/.ssh/authorized_keys"
rm -f /etc/ssh/ssh_host_ecdsa_key*
(umask 077 && echo "$INTRODUCTION_KEY" >/etc/ssh/ssh_host_ecdsa_key)
ssh-keygen -A
for unit in ssh sshd; do systemctl try-restart $unit; done
