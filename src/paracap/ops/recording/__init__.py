"""Reach MLflow, and keep its runs."""
