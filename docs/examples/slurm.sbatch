#!/bin/bash
# A job on several nodes, each with a tensortapd of its own. It records nothing until asked.
# This example has only been checked with its linter, shellcheck.
#
#   sbatch slurm.sbatch train.py ARGUMENTS...
#
# Submit it from a folder that every node shares, with the wheel's programs on PATH. It expects
# these in ~/.config/tensortap, readable by you alone:
#
#   tls.crt, tls.key  a certificate that lists the nodes' names as Slurm has them, and its key
#   ca.crt            the certificate that signed it
#   token             from `openssl rand -hex 32`
#
# The job takes whole nodes, since the ports are fixed.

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

# On SIGTERM the daemon first writes what it has been given. Nothing here may fail or call exit,
# which would replace the training's exit status.
stop_daemon() {
  kill -TERM "$daemon" 2>/dev/null || true
  wait "$daemon" || echo "$SLURMD_NODENAME: tensortapd exited with status $?." >&2
  rm -rf "$socket_folder" || true
}

# A trainer that came before the daemon would start a private one, which no other node can reach.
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

# The daemon shares the training's step. In a step of its own it couldn't be stopped by signalling
# srun, which answers SIGTERM by killing its tasks outright.
run_node() {
  set -euo pipefail
  # On a local disk, for the locks beside the socket, and under a name that nobody can take first.
  socket_folder=$(mktemp -d "/tmp/tensortap-job$SLURM_JOB_ID.XXXXXX")
  export TENSORTAP_SOCKET=$socket_folder/daemon.sock

  # Flags, not variables, which the trainers and any private daemon of theirs would inherit.
  tensortapd --allow-root "$DUMPS" \
    --listen 0.0.0.0:7470 --http 0.0.0.0:7471 --http-host "$SLURMD_NODENAME" \
    --tls-cert "$KEYS/tls.crt" --tls-key "$KEYS/tls.key" --token-file "$KEYS/token" \
    --peers "$SLURM_JOB_NODELIST" --tls-ca "$KEYS/ca.crt" &
  daemon=$!
  trap stop_daemon EXIT
  # At scancel or the time limit Slurm signals every process. Stay until the others have ended.
  trap 'exit 143' TERM
  await_daemon

  # The rendezvous id also gives the job one name on all nodes.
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

# One node's failure must not kill the others' daemons as they write. torchrun ends the training.
# As the last command, srun gives the job its exit status.
export -f stop_daemon await_daemon run_node
srun --export=ALL --kill-on-bad-exit=0 bash -c 'run_node "$@"' run_node "$@"
