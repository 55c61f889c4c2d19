# Parallel RNNs on ids and features (Hidasi et al., RecSys 2016). It needs `narm prepare --items`.
# The paper's loss is `loss.kind=top1` with `loss.tanh=true`, which ranks a whole catalogue far worse.
# It also preferred subnets that take turns (`train.subnets`); on validation data they did better together.
extends: gru4rec
model:
  encoder: parallel
  decoder: fully-connected
  subnets: parallel

loss:
  negatives: 512

train:
  table_sums: row  # its rows are over four times as wide
  catch_up_boost: 1
