"""The training step and the loop around it. Neither imports Ray or DeepSpeed."""
