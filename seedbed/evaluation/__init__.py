"""`seedbed eval`: episodes of a saved policy."""
