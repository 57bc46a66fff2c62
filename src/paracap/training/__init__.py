"""Fit the Text Embedding Bank and train a policy."""
