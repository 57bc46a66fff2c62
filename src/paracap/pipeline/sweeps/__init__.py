"""`paracap ablate`: a sweep's trials, their folders and their MLflow runs."""
