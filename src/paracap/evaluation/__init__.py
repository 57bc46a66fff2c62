"""Score a bundle, tune its decoding, and compare two."""
