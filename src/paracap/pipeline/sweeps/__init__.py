"""`paracap ablate`: a sweep's trials, their folders and their MLflow runs. The manual calls a sweep a grid."""
