#!/bin/sh
# Gives the command numba's compiled kernels. numba insists on a writable cache, so they are copied to /tmp.
set -eu

export NUMBA_CACHE_DIR=/tmp/quadrat/kernels
mkdir -p "$NUMBA_CACHE_DIR"
if [ -d /opt/quadrat/kernels ]; then cp -Rn /opt/quadrat/kernels/. "$NUMBA_CACHE_DIR"; fi

# numba would compile again on any other CPU model than the builder's, so both name a family.
if [ -z "${NUMBA_CPU_NAME:-}" ]; then
  if grep -qw avx2 /proc/cpuinfo; then NUMBA_CPU_NAME=x86-64-v3; else NUMBA_CPU_NAME=generic; fi
  export NUMBA_CPU_NAME NUMBA_CPU_FEATURES=
fi
exec "$@"
