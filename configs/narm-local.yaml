# The paper's local encoder alone: the attention-weighted sum of the GRU's states.
extends: narm-paper
model:
  form: local
