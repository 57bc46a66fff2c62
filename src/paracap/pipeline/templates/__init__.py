"""Files that paracap copies into a workspace or a registered model."""
