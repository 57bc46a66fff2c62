"""Run the stages through DVC, and recover from a run that was stopped."""
