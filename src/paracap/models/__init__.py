"""The policies, the TEB head and the curiosity networks."""
