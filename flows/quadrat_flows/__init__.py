"""The command line and the Prefect flows."""

import os

# Prefect's client, server and UI report usage unless told not to, and read these when they are imported.
TELEMETRY_OPT_OUT_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
for variable, value in TELEMETRY_OPT_OUT_DEFAULTS.items():
    os.environ.setdefault(variable, value)
