# Parallel RNNs on ids and features (Hidasi et al., RecSys 2016). It needs `narm prepare --items`.
extends: gru4rec
model:
  encoder: parallel
  decoder: fully-connected
  subnets: parallel

loss:
  kind: top1
  tanh: true
  # The paper's negatives are the batch's targets. Those almost never include a rare item, so over the whole
  # catalogue such items then crowd the list.
  in_batch: false
  negatives: 512
  popularity_power: 0.3

train:
  adagrad_start: 1.0e-10
  learning_rate: 0.02
  subnets: interleaved
