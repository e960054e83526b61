#!/usr/bin/env bash
# Installs the programs that Quadrat is compared with. Debian 12, as root, with micromamba.
# With --for-tests, only those that the integration tests check answers against.
set -euo pipefail

packages=(saga gdal-bin r-cran-caret r-cran-randomforest)
[ "${1:-}" = --for-tests ] || packages+=(time otb-bin r-cran-car)
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"

prefix=${QUADRAT_PEERS:-/opt/peers-r}
[ -x "$prefix/bin/Rscript" ] || micromamba create -y -q -p "$prefix" -c conda-forge r-lidr r-wrs2
