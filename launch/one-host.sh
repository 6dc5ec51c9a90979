#!/usr/bin/env bash
# Trains on this host under torchrun. The arguments go to `dminimax train` as they are.
#
#   PROCS=gpu RESTARTS=3 launch/one-host.sh out=runs/first resume=auto
#
#   PROCS     processes, or `gpu` for one on each GPU (4)
#   RESTARTS  how often to restart after a failure; needs out=... resume=auto (0)
set -euo pipefail

exec torchrun \
    --standalone \
    --local-addr=localhost \
    --nproc-per-node="${PROCS:-4}" \
    --max-restarts="${RESTARTS:-0}" \
    -m dminimax train "$@"
