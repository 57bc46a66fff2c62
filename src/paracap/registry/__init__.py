"""MLflow: runs (`tracking`), versions (`register`, `versions`, `load`) and promotion (`gate`, `promotion`)."""
