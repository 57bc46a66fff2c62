"""`paracap ablate`: a grid's trials, their folders and their MLflow runs."""
