# The paper's global encoder alone: the GRU's last state, with no attention.
extends: narm-paper
model:
  form: global
