"""`seedbed sweep`: a search over settings, on Ray Tune."""
