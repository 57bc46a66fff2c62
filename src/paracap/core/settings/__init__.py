"""Typed settings, their presets, and the params.yaml that holds them."""
