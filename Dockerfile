# One image for the command line, Prefect workers and Dask workers. The base is Debian with Python 3.14.
ARG BASE_IMAGE=docker.io/library/python:3.14-slim-bookworm

FROM ${BASE_IMAGE} AS base
# rasterio's wheel links against it.
RUN dpkg -s libexpat1 >/dev/null 2>&1 \
    || (apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*)

FROM base AS build
# An optional extra to install, such as embeddings.
ARG EXTRA=""
ENV UV_PROJECT_ENVIRONMENT=/opt/quadrat/venv UV_PYTHON_DOWNLOADS=never UV_LINK_MODE=copy
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
COPY processing processing
COPY flows flows
COPY infra/image /opt/quadrat
# The secret `ca` is optional: a CA bundle, for networks that inspect TLS.
# Unlike uv, compileall can skip the libraries' test suites. A file that it cannot compile does not fail the build.
RUN --mount=type=secret,id=ca --mount=type=cache,target=/root/.cache/uv \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca; fi \
    && python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.1 \
    && /opt/uv/bin/uv sync --locked --no-default-groups --no-editable --reinstall-package quadrat ${EXTRA:+--extra=$EXTRA} \
    && (/opt/quadrat/venv/bin/python -m compileall -q -j 0 -x /tests/ /opt/quadrat/venv/lib || true) \
    && /opt/quadrat/entrypoint.sh /opt/quadrat/venv/bin/python /opt/quadrat/compile_kernels.py \
    && mv /tmp/quadrat/kernels /opt/quadrat/kernels

FROM base
COPY --from=build /opt/quadrat /opt/quadrat
# Only /tmp is written to, so the root can be read-only.
ENV PATH=/opt/quadrat/venv/bin:${PATH} HOME=/tmp USER=quadrat PYTHONUNBUFFERED=1 DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["/opt/quadrat/entrypoint.sh"]
CMD ["quadrat", "--help"]
