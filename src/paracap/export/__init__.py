"""Turn PyTorch modules into a bundle, and prove that it agrees with them."""
