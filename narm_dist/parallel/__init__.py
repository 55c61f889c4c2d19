"""The group of workers, and the item table that they share out by row."""
