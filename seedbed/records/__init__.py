"""Finds and reads run folders, which may still be growing. Nothing here imports torch."""
