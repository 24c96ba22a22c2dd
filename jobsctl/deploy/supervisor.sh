# Runs as root at every boot, under the name life.sh. It keeps the controller running, and powers
# the VM off once the controller has been idle.

. ./settings
. ./steps.sh
exec 9>life.lock
flock -n 9 || exit

while [ ! -e installed ] && [ $SECONDS -lt "$BOOT_SECONDS" ]; do sleep 1; done
while [ -e installed ]; do
  runuser -u controller -- bash -c 'exec &>>~/.jobsctl/controller.log
    /usr/local/bin/jobsctl controller run $(<run-options)' 9>&-
  # Exit code 10 means idle. While `parcel` exists, an upgrade is under way.
  [ $? != 10 ] || [ -e parcel ] || break
  sleep 1
done
off
