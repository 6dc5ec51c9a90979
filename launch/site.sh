#!/usr/bin/env bash
# One site among peers, started again whenever it dies. The arguments go to `dminimax train`.
#
#   export DMINIMAX_SECRET=...
#   NODE=2 launch/site.sh peers=peers.txt out=runs/first
#
#   NODE  this site's place in peers (the number that ends the host's name)
#   STAY  if set, do not exit when the run is over, for a supervisor that would start it again
set -uo pipefail

if [[ -z ${NODE:-} && ${HOSTNAME%%.*} =~ ([0-9]+)$ ]]; then
    NODE=$((10#${BASH_REMATCH[1]}))
fi
if [[ -z ${NODE:-} || " $*" != *" out="* ]]; then
    echo "site.sh: set NODE to this site's place in peers, and give out=FOLDER" >&2
    exit 2
fi

is_stopping=
trap 'is_stopping=1; kill -TERM $! 2>/dev/null' TERM INT HUP

finish() { # the last background job; a trap interrupts `wait`
    while wait $!; status=$?; kill -0 $! 2>/dev/null; do :; done
}

while :; do
    SECONDS=0
    dminimax train "node=$NODE" resume=auto "$@" &
    finish
    # Bad input fails within seconds, and a finished, diverged or stopped run stays so.
    # A site without a quorum, which is status 4, goes on waiting for the others.
    if [[ $is_stopping || $status =~ ^(0|2|3|129|130|138|140|143)$ ]] || ((status < 128 && status != 4 && SECONDS < 60)); then
        break
    fi
    echo "site.sh: node $NODE ended with status $status, and starts again" >&2
    sleep 1
    [[ $is_stopping ]] && exit 143
done

if [[ ${STAY:-} && -z $is_stopping && $status =~ ^[03]$ ]]; then
    sleep infinity &
    wait $!
fi
exit "$status"
