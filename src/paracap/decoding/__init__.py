"""Searches and logit filters, in NumPy, over any back end."""
