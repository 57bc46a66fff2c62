"""The registry: what a version keeps, how it is judged, and where the aliases point."""
