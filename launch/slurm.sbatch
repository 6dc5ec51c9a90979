#!/usr/bin/env bash
# Saves and requeues itself when preempted or out of time. The arguments go to `dminimax train`
# as they are, followed by out=runs/slurm-JOB and resume=auto unless they set those.
#
#   sbatch --nodes=4 launch/slurm.sbatch graph=exponential
#   sbatch --nodes=4 --gpus-per-node=8 --cpus-per-task=32 launch/slurm.sbatch data=cifar10
#
#   PROCS     processes on each host (one for each GPU, else 1)
#   RESTARTS  how often to restart after a failure (3)
#
#SBATCH --job-name=dminimax
#SBATCH --ntasks-per-node=1
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

readonly STOPPED=143

defaults=("out=runs/slurm-$SLURM_JOB_ID" resume=auto)
for word in "$@"; do
    case $word in
    out=*) unset 'defaults[0]' ;;
    resume=*) unset 'defaults[1]' ;;
    esac
done

if ((SLURM_JOB_NUM_NODES == 1)); then # on loopback only, as in one-host.sh
    folder=$(mktemp -dt dminimax-XXXXXXXX)
    export DMINIMAX_STORE_FILE=$folder/workers PET_LOG_DIR=${PET_LOG_DIR:-$folder}
    export GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo
    meeting=(--rdzv-endpoint="$folder/torchrun" --local-addr=127.0.0.1)
    meeting+=("--rdzv-conf=store_type=file,keep_alive_interval=3600")
else
    hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
    port=$((20000 + SLURM_JOB_ID % 10000)) # jobs may share a host
    meeting=(--rdzv-endpoint="${hosts%%$'\n'*}:$port")
fi

export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # some releases of srun do not inherit it
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1         # as in many-hosts.sh
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-110} # within --signal's 120 s

# Slurm sends SIGTERM to every process. The shells wait for the workers to save, and the inner one
# tells a stop from a failure, for both of which torchrun exits with 1.
trap : TERM
status=0
srun bash -c "trap 'exit $STOPPED' TERM; \"\$@\"" bash \
    dminimax-torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" \
    --nproc-per-node="${PROCS:-${SLURM_GPUS_ON_NODE:-1}}" \
    --max-restarts="${RESTARTS:-3}" \
    --rdzv-backend=c10d \
    "${meeting[@]}" \
    --rdzv-id="$SLURM_JOB_ID" \
    -m dminimax train "$@" "${defaults[@]}" || status=$?

# A job that is no longer running has been cancelled, or Slurm is requeueing it already.
if ((status == STOPPED)) && [[ $(squeue -h -j "$SLURM_JOB_ID" -o %T) == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
