"""The workspace, and everything that talks to DVC or MLflow."""
