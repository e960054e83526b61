# Quadrat on one machine. Copy env.example to .env, fill it in, then: docker compose up --build
name: quadrat

x-quadrat: &quadrat
  image: localhost/quadrat:latest
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  # An anonymous volume: drafts of large maps would not fit in a tmpfs.
  volumes: [/tmp]
  restart: unless-stopped

x-worker-environment: &worker-environment
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN:?set it in .env}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  AWS_ACCESS_KEY_ID: quadrat
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}
  QUADRAT_PRIVATE_OUTPUT: s3://work/runs

x-database: &database
  restart: unless-stopped
  healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 3s, retries: 40}

services:
  prefect-database:
    <<: *database
    image: docker.io/library/postgres:17
    environment: {POSTGRES_USER: prefect, POSTGRES_PASSWORD: "${DATABASE_PASSWORD:?set it in .env}"}
    volumes: [prefect-database:/var/lib/postgresql/data]

  prefect:
    <<: *quadrat
    build: ..
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${DATABASE_PASSWORD}@prefect-database/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?set it in .env}
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["${BIND_ADDRESS:-127.0.0.1}:4200:4200"]
    depends_on: {prefect-database: {condition: service_healthy}}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 60

  worker:
    <<: *quadrat
    command: [prefect, worker, start, --pool, quadrat, --type, process, --limit, "2", --install-policy, never]
    environment:
      <<: *worker-environment
      QUADRAT_DASK: ${QUADRAT_DASK:-}
    depends_on: {prefect: {condition: service_healthy}, s3: {condition: service_started}}

  dask-scheduler:
    <<: *quadrat
    profiles: [dask]
    command: [dask, scheduler, --no-dashboard]

  dask-worker:
    <<: *quadrat
    profiles: [dask]
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard, --preload, quadrat.workflows.run]
    environment: *worker-environment

  s3:
    image: docker.io/chrislusf/seaweedfs:4.18
    # Without an explicit -master.port.grpc, 4.18 redirects its own clients at startup, and a race in that
    # reconnection can leave a busy loop on one core (SeaweedFS issue 9045).
    command: [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.telemetry=false, -master.peers=none,
              -master.port.grpc=19333, -master.volumeSizeLimitMB=1024, -volume.max=0, -s3, -s3.ip.bind=0.0.0.0,
              -s3.port.iceberg=0, -s3.config=/etc/s3.json]
    configs: [{source: s3-identities, target: /etc/s3.json}]
    volumes: [s3:/data]
    ports: ["${BIND_ADDRESS:-127.0.0.1}:8333:8333"]
    restart: unless-stopped

  # Creates the buckets and exits. SeaweedFS's default CORS headers would hide Content-Range from a web map.
  buckets:
    <<: *quadrat
    restart: on-failure
    environment:
      <<: *worker-environment
      WEB_ORIGINS: ${WEB_ORIGINS:-*}
    depends_on: [s3]
    command:
      - python
      - -c
      - |
        import os, boto3
        s3 = boto3.client("s3")
        for bucket in {"maps", "work"} - {bucket["Name"] for bucket in s3.list_buckets()["Buckets"]}:
            s3.create_bucket(Bucket=bucket)
        rule = {
            "AllowedOrigins": [origin.strip() for origin in os.environ["WEB_ORIGINS"].split(",")],
            "AllowedMethods": ["GET", "HEAD"],
            "AllowedHeaders": ["Range"],
            "ExposeHeaders": ["Content-Range", "Content-Length", "Accept-Ranges", "ETag"],
        }
        s3.put_bucket_cors(Bucket="maps", CORSConfiguration={"CORSRules": [rule]})

  stac-database:
    <<: *database
    image: ghcr.io/stac-utils/pgstac:v0.10.0
    environment:
      POSTGRES_USER: stac
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
      POSTGRES_DB: stac
      # The image installs its schema with a client that reads these.
      PGUSER: stac
      PGDATABASE: stac
    volumes: [stac-database:/var/lib/postgresql/data]

  stac:
    image: ghcr.io/stac-utils/stac-fastapi-pgstac:7.2.0
    command: [uvicorn, "stac_fastapi.pgstac.app:create_app", --factory, --host, 0.0.0.0, --port, "8080"]
    environment:
      PGHOST: stac-database
      PGPORT: "5432"
      PGUSER: stac
      PGPASSWORD: ${DATABASE_PASSWORD:?set it in .env}
      PGDATABASE: stac
    ports: ["${BIND_ADDRESS:-127.0.0.1}:8080:8080"]
    depends_on: {stac-database: {condition: service_healthy}}
    restart: unless-stopped

  tiles:
    image: ghcr.io/developmentseed/titiler:2.4.0
    command: [uvicorn, "titiler.application.main:app", --host, 0.0.0.0, --port, "8000"]
    environment:
      AWS_ACCESS_KEY_ID: tiles
      AWS_SECRET_ACCESS_KEY: ${TILES_SECRET:?set it in .env}
      AWS_S3_ENDPOINT: s3:8333
      AWS_HTTPS: "NO"
      AWS_VIRTUAL_HOSTING: "FALSE"
      GDAL_DISABLE_READDIR_ON_OPEN: EMPTY_DIR
    ports: ["${BIND_ADDRESS:-127.0.0.1}:8000:8000"]
    restart: unless-stopped

configs:
  s3-identities:
    content: |
      {"identities": [
        {"name": "quadrat", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
         "credentials": [{"accessKey": "quadrat", "secretKey": "${S3_SECRET:?set it in .env}"}]},
        {"name": "anonymous", "actions": [${SERVE_MAPS:+"Read:maps"}]},
        {"name": "tiles", "actions": ["Read:maps"],
         "credentials": [{"accessKey": "tiles", "secretKey": "${TILES_SECRET:?set it in .env}"}]}]}

volumes: {prefect-database: {}, stac-database: {}, s3: {}}
