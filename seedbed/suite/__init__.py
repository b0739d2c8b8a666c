"""`seedbed suite`: one agent over environments and seeds."""
