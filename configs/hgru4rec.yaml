# The hierarchical GRU of Quadrana et al., RecSys 2017, with user-parallel batches. It needs users and times.
extends: gru4rec
model:
  encoder: hierarchical
  user_state: init
  earlier_sessions: 20
