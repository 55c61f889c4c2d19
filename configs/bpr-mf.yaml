# Matrix factorisation under BPR (Rendle et al., UAI 2009). A session is the mean of its items' factors.
model:
  encoder: mean
  decoder: tied
  item_bias: true
  embedding: 100
  unit_inputs: false
  cosine_scale: 0
  initial_scale: 0.01
  embedding_dropout: 0
  hidden_dropout: 0
  recency: false
  direct: false
  repeats: false

loss:
  kind: bpr
  negatives: 256

train:
  epochs: 10
  catch_up: 2
  batch_size: 512
  table_learning_rate: 0.1
