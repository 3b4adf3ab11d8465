#!/bin/sh
# Gives a new release time to register its schedules, then ends with the report and exit status of `unjam scan`.
# The arguments go to `unjam scan`. WAIT is the most seconds to wait.
until_time=$(($(date +%s) + ${WAIT:-120}))
while [ "$(date +%s)" -lt "$until_time" ] && ! unjam scan "$@" >/dev/null 2>&1; do
    sleep 2
done
exec unjam scan "$@"
