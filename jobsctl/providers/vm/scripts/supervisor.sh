# Runs as root at every boot, under the name life.sh. It waits for the controller to upload the
# agent, runs host.sh, and powers the VM off afterwards, whatever has happened.

. ./settings
. ./steps.sh
exec 9>life.lock
flock -n 9 || exit

# Stays up for a while, so that the controller can read the agent's final state from the disk.
linger() {
  sleep "$1"
  off
}

[ "$(cat state 2>/dev/null)" != ended ] || linger 3600
(sleep "$BOOT_SECONDS" && grep -qxE 'up|ended' state || off) &

if [ -n "$DISABLE_ECC" ] && [ ! -e ecc-disabled ]; then
  touch ecc-disabled
  if nvidia-smi --ecc-config=0; then
    reboot
    exit
  fi
fi

# In a shutdown the agent must get SIGTERM first, while the job runs and the network is up.
[ ! -d /run/systemd/system ] || systemd-run --no-block --unit jobsctl-notice --remain-after-exit \
  -p 'After=network-online.target docker.service' -p TimeoutStopSec=120 \
  -p "ExecStop=/bin/sh -c 'pkill -x jobsctl-agent && flock $PWD/agent/agent.lock true'" true

[ -e delivered ] || echo waiting >state
until [ -e delivered ]; do
  [ $SECONDS -lt "$REACH_SECONDS" ] || off
  sleep 0.2
done

bash -e host.sh 9>&-
if [ "$(cat state)" != up ]; then
  echo "failed $(cut -d' ' -f2- state): $(tail -n 3 boot.log | tr '\n' ' ' | cut -c1-500)" >state
  linger 300
fi

echo ended >state
[ -e agent/unreported ] && [ -z "$KEEPS_DISK" ] && linger 3600
off
