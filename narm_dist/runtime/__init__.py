"""Where the loop runs: in this process, or on Ray Train workers with DeepSpeed."""
