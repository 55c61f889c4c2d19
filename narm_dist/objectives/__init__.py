"""Losses: queries, a batch and the table in, one number out."""
