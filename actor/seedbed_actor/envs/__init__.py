"""One adapter per family of environments. `registry` is the way in."""
