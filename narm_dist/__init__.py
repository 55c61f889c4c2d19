"""Train a next-click recommender from anonymous sessions."""
