"""The HTTP service. It knows no registry: it is handed a function that says which bundle to serve."""
