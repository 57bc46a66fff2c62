"""Tokenizers: the policy's, and the scorer's."""
