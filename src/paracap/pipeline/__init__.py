"""The stages under DVC, and the commands that make, run, sweep, schedule, check and clean a workspace."""
