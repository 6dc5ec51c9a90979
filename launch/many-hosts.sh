#!/usr/bin/env bash
# Run the same command on every host. The arguments go to `dminimax train` as they are.
#
#   HOSTS=4 RENDEZVOUS=host0 launch/many-hosts.sh out=/shared/first resume=auto
#
#   HOSTS               their number, or MIN:MAX to carry on while hosts come and go
#   RENDEZVOUS          HOST or HOST:PORT of one of them, which must stay up (port 29400)
#   PROCS               processes on this host, or `gpu` for one on each GPU (1)
#   RESTARTS            how often to restart after a failure (3 with resume=auto, else 0)
#   RENDEZVOUS_OPTIONS  more for torchrun's --rdzv-conf, as in last_call_timeout=5
set -euo pipefail

refuse() {
    echo "many-hosts.sh: $1" >&2
    exit 2
}

given() { # PATTERN WORD...
    local word
    for word in "${@:2}"; do [[ $word =~ $1 ]] && return; done
    return 1
}

[[ ${HOSTS:-} =~ ^[0-9]+(:[0-9]+)?$ ]] || refuse "set HOSTS to the number of hosts, or to MIN:MAX"
[[ ${RENDEZVOUS:-} ]] || refuse "set RENDEZVOUS to the name of one host, the same on all of them"

if given '^resume=(auto|true)$' "$@"; then
    : "${RESTARTS:=3}"
elif [[ $HOSTS == *:* || ${RESTARTS:=0} != 0 ]]; then
    refuse "a run that restarts needs out=FOLDER resume=auto"
fi
if [[ $HOSTS == *:* ]] && ! given '^nodes=' "$@"; then
    refuse "HOSTS=$HOSTS needs nodes=N, or the graph would depend on which hosts came first"
fi

if [[ $HOSTS == 1 ]]; then # nothing need listen beyond loopback
    PROCS=${PROCS:-1} RESTARTS=$RESTARTS exec "$(dirname "$0")/one-host.sh" "$@"
fi

# torchrun asks DNS whether it is the rendezvous host, and a new pod is not in DNS yet.
options=${RENDEZVOUS_OPTIONS:-}
if [[ ${RENDEZVOUS%%[.:]*} == "${HOSTNAME%%.*}" ]]; then
    options="is_host=1${options:+,$options}"
fi

# With the store shared, torchrun hangs when a host joins or is replaced.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1

exec dminimax-torchrun \
    --nnodes="$HOSTS" \
    --nproc-per-node="${PROCS:-1}" \
    --max-restarts="$RESTARTS" \
    --rdzv-backend=c10d \
    --rdzv-endpoint="$RENDEZVOUS" \
    --rdzv-id=dminimax \
    --rdzv-conf="$options" \
    -m dminimax train "$@"
