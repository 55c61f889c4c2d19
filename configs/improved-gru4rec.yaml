# Tan et al., DLRS 2016: every prefix, click dropout, and fine-tuning on recent sessions.
# docs/models.md has the settings for the paper's teacher and output embeddings.
model:
  encoder: gru
  decoder: fully-connected
  embedding: 50
  hidden: 100
  history: 19
  unit_inputs: false
  cosine_scale: 0
  embedding_dropout: 0
  hidden_dropout: 0.25
  recency: false
  direct: false
  repeats: false

loss:
  negatives: 2048

train:
  epochs: 3
  catch_up: 2
  batch_size: 512
  click_dropout: 0.25
  recent: 0.25
  pretrain: true
  learning_rate: 0.003
  table_learning_rate: 0.5
