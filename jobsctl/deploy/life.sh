# Every boot, as root: keeps the controller running, and powers off once it has been idle.

. ./settings
. ./steps.sh
exec 9>life.lock
flock -n 9 || exit

while [ ! -e installed ] && [ $SECONDS -lt "$BOOT_SECONDS" ]; do sleep 1; done
while [ -e installed ]; do
  runuser -u controller -- bash -c 'exec &>>~/.jobsctl/controller.log
    /usr/local/bin/jobsctl controller run $(<run-options)' 9>&-
  # 10 means idle. A parcel means that it is being upgraded.
  [ $? != 10 ] || [ -e parcel ] || break
  sleep 1
done
off
