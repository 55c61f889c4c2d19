"""Readers: from the files that people have to one stream of typed clicks."""
