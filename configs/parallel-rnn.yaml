# Parallel RNNs on ids and features (Hidasi et al., RecSys 2016). It needs `narm prepare --items`.
extends: gru4rec
model:
  encoder: parallel
  decoder: fully-connected
  subnets: parallel

loss:
  kind: top1
  tanh: true
  negatives: 0

train:
  subnets: interleaved
