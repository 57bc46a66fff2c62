"""Keep the libraries that paracap uses from reporting to their makers, and its own traffic on this machine."""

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
PROXIES = ("http_proxy", "https_proxy", "all_proxy", "ws_proxy", "socks_proxy")
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def turn_off_telemetry() -> None:
    """Set defaults in the environment, which child processes inherit. It must run before the libraries load."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def keep_loopback_off_proxies() -> None:
    """Python's HTTP clients hand even 127.0.0.1 to HTTP_PROXY, which cannot reach it and would see our secrets."""
    if not any(value for name, value in os.environ.items() if name.lower() in PROXIES):
        return
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt.strip() != "*":
        hosts = dict.fromkeys(filter(None, [*map(str.strip, exempt.split(",")), *LOOPBACK_HOSTS]))
        os.environ.update(dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(hosts)))
