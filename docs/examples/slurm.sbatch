#!/bin/bash
# This runs a job on several nodes, each with its own tensortapd. The job records nothing until you
# run `tensortap dump`. The example has been checked with ShellCheck, but has never run.
#
#   sbatch slurm.sbatch train.py ARGUMENTS...
#
# Submit it from a folder that every node shares, with tensortap's programs on PATH. It expects
# these files in ~/.config/tensortap, where only you should be able to read them:
#
#   tls.crt, tls.key  a certificate that lists the nodes' names as Slurm has them, and its key
#   ca.crt            the certificate that signed it
#   token             a token, made with `openssl rand -hex 32`
#
# The job takes whole nodes, because two daemons on one node can't use the same ports.

#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive

set -euo pipefail

export KEYS=$HOME/.config/tensortap
export DUMPS=$PWD/dumps/$SLURM_JOB_ID
HEAD_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export HEAD_NODE

# On SIGTERM the daemon finishes its files before it exits. Nothing in this function may fail or
# call exit, because that would replace the training's exit status.
stop_daemon() {
  kill -TERM "$daemon" 2>/dev/null || true
  wait "$daemon" || echo "$SLURMD_NODENAME: tensortapd exited with status $?." >&2
  rm -rf "$socket_folder" || true
}

# The training must wait for the daemon. A trainer that found none would start a private daemon,
# which no other node can reach.
await_daemon() {
  local deadline=$((SECONDS + 60))
  until tensortap status --socket "$TENSORTAP_SOCKET" >/dev/null 2>&1; do
    if ! kill -0 "$daemon" 2>/dev/null || ((SECONDS > deadline)); then
      echo "$SLURMD_NODENAME: tensortapd didn't start." >&2
      return 1
    fi
    sleep 0.2
  done
}

# The daemon runs in the same Slurm step as the training. If it had its own step, it could not be
# stopped cleanly, because srun answers SIGTERM by killing its tasks outright.
run_node() {
  set -euo pipefail
  # The socket is on a local disk, because the daemon locks files beside it. The folder's name is
  # random, so that no other user can take that name first.
  socket_folder=$(mktemp -d "/tmp/tensortap-job$SLURM_JOB_ID.XXXXXX")
  export TENSORTAP_SOCKET=$socket_folder/daemon.sock

  # These settings are flags, because the trainers and any private daemon would inherit variables.
  tensortapd --allow-root "$DUMPS" \
    --listen 0.0.0.0:7470 --http 0.0.0.0:7471 --http-host "$SLURMD_NODENAME" \
    --tls-cert "$KEYS/tls.crt" --tls-key "$KEYS/tls.key" --token-file "$KEYS/token" \
    --peers "$SLURM_JOB_NODELIST" --tls-ca "$KEYS/ca.crt" &
  daemon=$!
  trap stop_daemon EXIT
  # At scancel or the time limit, Slurm signals every process. The trap keeps this shell alive
  # until the training and the daemon have ended.
  trap 'exit 143' TERM
  await_daemon

  # The rendezvous id also gives the job the same name on all nodes.
  tensortap run --idle --out "$DUMPS" -- \
    torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
    --rdzv-backend c10d --rdzv-endpoint "$HEAD_NODE:29500" --rdzv-id "$SLURM_JOB_ID" "$@"
}

mkdir -p "$DUMPS"
cat <<EOF
Once training has begun, from any machine that reaches the nodes:
  tensortap status --nodes '$SLURM_JOB_NODELIST' --tls-ca '$KEYS/ca.crt' --token-file '$KEYS/token'
  tensortap dump --next 3 --nodes '$SLURM_JOB_NODELIST' --tls-ca '$KEYS/ca.crt' --token-file '$KEYS/token'
The live page is at https://$HEAD_NODE:7471/, with the token as the password.
Dumps go to $DUMPS.
EOF

# If one node fails, srun must not kill the other nodes' daemons while they write. torchrun ends the
# training there instead. srun is the last command, so its exit status becomes the job's.
export -f stop_daemon await_daemon run_node
srun --export=ALL --kill-on-bad-exit=0 bash -c 'run_node "$@"' run_node "$@"
