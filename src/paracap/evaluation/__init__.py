"""Score a bundle on a split, with its controls."""
