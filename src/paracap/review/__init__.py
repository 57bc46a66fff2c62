"""`paracap review`: people approve, edit and reject drafts on a page."""
