"""`seedbed report`: from run folders to figures, and from those to a page."""
