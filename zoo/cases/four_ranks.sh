#!/bin/sh
# Runs a command as ranks 0 to 3 of one job, as srun does: a rank that fails does not end the others.
export WORLD_SIZE=4 MASTER_ADDR=127.0.0.1 MASTER_PORT="$ZOO_PORT"
pids=
for rank in 0 1 2 3; do
    RANK=$rank LOCAL_RANK=0 "$@" &
    pids="$pids $!"
done
status=0
for pid in $pids; do
    wait "$pid" || status=$?
done
exit $status
