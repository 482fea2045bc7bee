#!/usr/bin/env bash
# Checks `gpuwhy attach` on a machine with two AMD GPUs, ROCm, rocSHMEM and MPI.
#
# ROCSHMEM is rocSHMEM's prefix (default /opt/rocm), GPUWHY the program (default gpuwhy), and MPIEXEC the launcher.
# PROGRAM names a build of skipped_barrier.cpp, if the line below does not suit the machine.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=$(mktemp -d "$PWD/gpuwhy-amd-check.XXXX")
rocshmem=${ROCSHMEM:-/opt/rocm}
program=$out/skipped_barrier_$$

if [[ ${PROGRAM:-} ]]; then
  cp "$PROGRAM" "$program"
else
  mpi=$(mpicxx -show | cut -d ' ' -f 2-)
  # shellcheck disable=SC2086
  hipcc -O2 -g -std=c++17 -fgpu-rdc --offload-arch=native -I"$rocshmem/include" -x hip "$here/skipped_barrier.cpp" \
    -x none "$rocshmem/lib/librocshmem.a" $mpi -L/opt/rocm/lib -lamdhip64 -lhsa-runtime64 -o "$program"
fi

failed=0
expect() {
  if "${@:2}"; then echo "ok      $1"; else echo "FAILED  $1" && failed=1; fi
}

# Takes a name, which is also the program's argument, and words that attach must say.
check() {
  local folder=$out/$1 job
  mkdir "$folder" && : >"$folder/job.txt"
  HSA_ENABLE_DEBUG=1 ZOO_RELEASE=$folder/release timeout 600 "${MPIEXEC:-mpiexec}" -n 2 "$program" "$1" >>"$folder/job.txt" 2>&1 &
  job=$!
  while (($(grep -c 'zoo: start' "$folder/job.txt") < 2)) && kill -0 $job 2>/dev/null; do sleep 0.2; done
  sleep 1
  "${GPUWHY:-gpuwhy}" attach "${program##*/}" --check-lanes --stats --no-color --directory "$folder" >"$folder/said.txt" 2>&1 || true
  for words in "${@:2}"; do expect "$1: says '$words'" grep -qF "$words" <(tr -s ' \n' ' ' <"$folder/said.txt"); done
  expect "$1: has a hint" grep -qF '[HINT]' "$folder"/pe0_pid_*.txt
  expect "$1: reads lanes" test "$(grep -c 'lanes, because' "$folder/said.txt")" = 0
  touch "$folder/release"
  expect "$1: the job then finishes" wait $job
}

check absent 'Processes analyzed: 2 / 2' 'Rank 1 (' 'is not waiting' wait_for_release
check misuse 'non-collective _wg call'
echo "Everything that was seen is in $out. If a check failed, please report it with that folder."
exit $failed
