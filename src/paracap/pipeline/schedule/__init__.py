"""What retraining on a schedule needs, apart from Prefect itself."""
