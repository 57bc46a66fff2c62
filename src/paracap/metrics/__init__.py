"""The `Metric` interface, the built-in caption scores, and their intervals."""
