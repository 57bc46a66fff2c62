"""Caption scores, their intervals, and the training reward."""
