"""The models that write: an abstract base, then a file for each system."""
