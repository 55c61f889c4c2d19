"""The saved model, and recommendations in the user's own ids."""
