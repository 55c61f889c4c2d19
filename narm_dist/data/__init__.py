"""From click logs to batches. Nothing here imports torch."""
