"""Generated scenes with true paragraphs, so that a model's claims can be checked."""
