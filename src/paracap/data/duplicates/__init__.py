"""Near-duplicates among photos and among texts, found in time that grows in step with their number."""
