"""From presets, files, flags and keyword arguments to typed settings."""
