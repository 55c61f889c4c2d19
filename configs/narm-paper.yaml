# NARM as in Li et al., "Neural Attentive Session-based Recommendation", CIKM 2017.
# The model, its sizes, the loss and the batch are the paper's. The optimizer is not: the paper runs Adam at
# 0.001 for 30 epochs, and here the table has row-wise Adagrad, with rates chosen on held-out training sessions.
model:
  form: hybrid
  decoder: bilinear
  embedding: 50
  hidden: 100
  history: 19
  attention: raw
  recency: false
  direct: false
  unit_inputs: false
  repeats: false
  cosine_scale: 0
  initial_scale: 0.05
  embedding_dropout: 0.25
  hidden_dropout: 0.5

loss:
  kind: full
  negatives: 1024
  popularity_power: 0.5

train:
  epochs: 10
  catch_up: 2
  batch_size: 512
  learning_rate: 0.003
  table_learning_rate: 0.5
  schedule: linear
