#!/usr/bin/env bash
# Real services on loopback for the integration tests: SeaweedFS (S3), stac-fastapi-pgstac and a Prefect server.
#
#   infra/services.sh install         Debian 12, as root, with micromamba and uv
#   eval "$(infra/services.sh start)" starts them empty, and prints the variables that the tests read
#   infra/services.sh stop
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
state=${QUADRAT_SERVICES:-${TMPDIR:-/tmp}/quadrat-services}
tools=${XDG_CACHE_HOME:-$HOME/.cache}/quadrat/tools
bin=$root/.venv/bin
postgres_bin=/usr/lib/postgresql/15/bin

install() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    curl postgresql-15 postgresql-15-postgis-3 postgresql-15-postgis-3-scripts
  [ -x "$tools/bin/docker-compose" ] || micromamba create -y -q -p "$tools" -c conda-forge seaweedfs docker-compose
  (cd "$root" && uv sync --locked --all-groups)
}

as_postgres() { if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi; }

background() {
  local name=$1
  shift
  setsid "$@" </dev/null >"$state/$name.log" 2>&1 &
  echo $! >"$state/$name.pid"
}

wait_for() {
  curl -fsS -o /dev/null --retry 120 --retry-delay 1 --retry-all-errors --max-time 5 "$2" 2>/dev/null && return
  echo "$1 did not start:" >&2
  tail -n 30 "$state/$1.log" >&2
  exit 1
}

start() {
  stop
  mkdir -p "$state/s3" "$state/pg"
  cat >"$state/env" <<END
export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
export PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false
export PREFECT_HOME=$state/prefect PROJ_NETWORK=OFF AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=key$(secret) AWS_SECRET_ACCESS_KEY=$(secret) AWS_DEFAULT_REGION=us-east-1
export AWS_ENDPOINT_URL=http://127.0.0.1:18333 QUADRAT_TEST_S3=http://127.0.0.1:18333
export QUADRAT_TEST_STAC_API=http://127.0.0.1:17823 QUADRAT_TEST_PREFECT_API=http://127.0.0.1:14200/api
export QUADRAT_TEST_COMPOSE=$tools/bin/docker-compose
END
  # shellcheck source=/dev/null
  . "$state/env"
  start_s3
  start_postgres
  background prefect env PREFECT_API_URL="$QUADRAT_TEST_PREFECT_API" PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS=5 \
    PREFECT_SERVER_DATABASE_CONNECTION_URL=postgresql+asyncpg://postgres@127.0.0.1:15439/prefect \
    "$bin/prefect" server start --host 127.0.0.1 --port 14200
  start_stac_api >&2
  wait_for s3 "$QUADRAT_TEST_S3/healthz"
  wait_for stac "$QUADRAT_TEST_STAC_API/collections"
  wait_for prefect "$QUADRAT_TEST_PREFECT_API/health"
  cat "$state/env"
}

secret() { od -An -N12 -tx1 /dev/urandom | tr -d ' \n'; }

start_s3() {
  cat >"$state/s3.json" <<END
{"identities": [{"name": "tests", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
  "credentials": [{"accessKey": "$AWS_ACCESS_KEY_ID", "secretKey": "$AWS_SECRET_ACCESS_KEY"}]}]}
END
  # See infra/compose.yaml for why -master.port.grpc is explicit.
  background s3 "$tools/bin/weed" server -dir="$state/s3" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.peers=none -master.port=19333 -master.port.grpc=29333 \
    -master.volumeSizeLimitMB=256 -volume.port=18080 -volume.max=500 -volume.preStopSeconds=0 -filer.port=18888 \
    -s3 -s3.port=18333 -s3.port.iceberg=0 -s3.config="$state/s3.json"
}

start_postgres() {
  [ "$(id -u)" != 0 ] || chown postgres "$state/pg"
  as_postgres "$postgres_bin/initdb" -D "$state/pg" -U postgres -A trust -N >"$state/initdb.log"
  as_postgres "$postgres_bin/pg_ctl" -D "$state/pg" -l "$state/pg/log" -s -w start \
    -o "-p 15439 -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
  "$postgres_bin/createdb" -h 127.0.0.1 -p 15439 -U postgres prefect
}

start_stac_api() (
  export PGHOST=127.0.0.1 PGPORT=15439 PGUSER=postgres PGPASSWORD=unused PGDATABASE=postgres
  "$bin/pypgstac" migrate
  background stac env ENABLE_TRANSACTIONS_EXTENSIONS=true \
    "$bin/uvicorn" stac_fastapi.pgstac.app:create_app --factory --host 127.0.0.1 --port 17823
)

stop() {
  [ -f "$state/env" ] || return 0
  for file in "$state"/*.pid; do
    # A process number left from before a restart may be another program's by now.
    pid=$(cat "$file" 2>/dev/null) && grep -qaF "$state" "/proc/$pid/environ" 2>/dev/null && kill -KILL -- "-$pid" || true
  done
  as_postgres "$postgres_bin/pg_ctl" -D "$state/pg" -s -m immediate stop 2>/dev/null || true
  rm -rf "$state"
}

case ${1:-} in
  install | start | stop) "$1" ;;
  *) sed -n '2,6s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
