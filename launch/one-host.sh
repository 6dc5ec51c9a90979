#!/usr/bin/env bash
# Trains on this host under torchrun, on loopback only. The arguments go to `dminimax train` as
# they are.
#
#   PROCS=gpu RESTARTS=3 launch/one-host.sh out=runs/first resume=auto
#
#   PROCS     processes, or `gpu` for one on each GPU (4)
#   RESTARTS  how often to restart after a failure; needs out=... resume=auto (0)
set -euo pipefail

# A TCP store listens on all interfaces, even with --standalone, so torchrun and the workers each
# use a file. Heartbeats lengthen torchrun's, and no other host needs them.
folder=$(mktemp -dt dminimax-XXXXXXXX)
export DMINIMAX_STORE_FILE=$folder/workers TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
export GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo
export PET_LOG_DIR=${PET_LOG_DIR:-$folder} # or torchrun would leave a second folder behind

exec dminimax-torchrun \
    --rdzv-backend=c10d \
    --rdzv-endpoint="$folder/torchrun" \
    --rdzv-conf=store_type=file,keep_alive_interval=3600 \
    --local-addr=127.0.0.1 \
    --nproc-per-node="${PROCS:-4}" \
    --max-restarts="${RESTARTS:-0}" \
    -m dminimax train "$@"
