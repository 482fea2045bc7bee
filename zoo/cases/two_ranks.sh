#!/bin/sh
# Runs a command as ranks 0 and 1 of one job, and fails if either does.
ZOO_ID_FILE=$(mktemp) || exit 1
trap 'rm -f "$ZOO_ID_FILE"' EXIT
export ZOO_ID_FILE WORLD_SIZE=2
RANK=1 LOCAL_RANK=1 "$@" &
RANK=0 LOCAL_RANK=0 "$@"
first=$?
wait $! && exit $first
