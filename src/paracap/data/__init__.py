"""Read a data set, check it and split it."""
