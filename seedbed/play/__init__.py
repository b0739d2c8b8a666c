"""`seedbed play`: Hanabi in the browser, with a trained agent as partner."""
