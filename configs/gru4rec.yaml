# GRU4Rec as in Hidasi and Karatzoglou, CIKM 2018, with session-parallel batches and cross-entropy under logQ.
model:
  encoder: gru
  decoder: tied
  item_bias: true
  embedding: 100
  hidden: 100
  history: 200
  unit_inputs: false
  cosine_scale: 0
  initial_scale: 0.01
  embedding_dropout: 0.3
  hidden_dropout: 0.1
  recency: false
  direct: false
  repeats: false

loss:
  kind: sampled
  negatives: 2048
  popularity_power: 0.5
  in_batch: true

train:
  epochs: 10
  catch_up_boost: 2
  batch_size: 512
  batches: lanes
  optimizer: adagrad
  table_sums: element
  adagrad_start: 1.0e-7
  learning_rate: 0.1
  table_learning_rate: 0.1
  clip: 0
