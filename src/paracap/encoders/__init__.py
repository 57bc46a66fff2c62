"""Pretrained encoders, the cache of their outputs, and the store that training reads."""
