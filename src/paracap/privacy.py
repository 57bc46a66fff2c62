"""Keep the libraries that paracap uses from reporting to their makers."""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def turn_off_telemetry() -> None:
    """Set defaults in the environment, which child processes inherit. It must run before the libraries load."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
