# The default model, and the base of every other config: a file names only the keys that it changes.
seed: 0

model:
  encoder: narm           # or gru, parallel, hierarchical or mean; start from a preset that has it
  decoder: bilinear       # a projected state meets the embeddings; tied: the state itself; fully-connected:
                          # separate output weights and a bias for each item
  item_bias: false        # a bias for each item under the other two decoders
  embedding: 96
  hidden: 64
  history: 50             # a prediction reads at most this many of the latest clicks
  unit_inputs: true       # scale the input vectors to length 1
  cosine_scale: 12        # scores are cosines times this; 0 for plain dot products
  initial_scale: 0.05     # standard deviation of the first item vectors
  embedding_dropout: 0.25
  hidden_dropout: 0.2
  dwell_seconds: 0        # read a click once more for each such time spent on it; 0 for never
  most_copies: 5          # of one click, under dwell_seconds
  # The narm encoder:
  form: hybrid            # global: the GRU's last state; local: attention over its states; hybrid: both
  attention: softmax      # or raw: the paper's unnormalised weights
  recency: true           # a learnt attention term for how far back a click lies
  direct: true            # add the attention-weighted input vectors to the query
  repeats: true           # a second head scores the session's own items, against turning to a new one
  repeat_bias: auto       # added to those scores in a prediction; auto is -0.3 unless validation says otherwise
  # The gru and parallel encoders:
  layers: 1
  # The parallel encoder:
  subnets: id             # one GRU on id, features or concatenated; or two, joined as parallel, shared or interaction
  feature_width: 128      # of the fixed vector that an item's features become
  # The hierarchical encoder:
  user_state: init        # starts each session's state; all: is an input at every click too
  earlier_sessions: 0     # the user's latest ones that a prediction reads, within model.history

loss:
  kind: auto              # softmax: full, sampled, or auto, which is full where that is cheap and fits;
                          # ranking: bpr, top1, bpr-max or top1-max; or cosine, to pre-trained item vectors
  negatives: auto         # sampled items a step, shared by the batch; auto grows with the catalogue
  popularity_power: 0.5   # negatives are drawn by clicks to this power
  in_batch: false         # the step's other targets are negatives too
  tanh: false             # a ranking loss sees the tanh of the scores
  score_penalty: 0.5      # bpr-max: on the negatives' squared scores
  teacher: 0              # the share of the loss that follows a teacher, which reads the rest of the session

train:
  epochs: auto            # 8, and fewer beyond a million targets
  lead_epochs: auto       # of each stage that comes before those; auto is as many
  patience: 3             # stop once this many validations in a row are worse than the best; 0 never stops
  catch_up: auto          # closing passes over the newest sessions: a list of sizes, where 1 is the validation
                          # split; or a number of passes over that split; 0 for none
  catch_up_boost: 1       # times the table's learning rate, in those passes
  batch_size: auto        # most targets a step, over all workers; auto grows with the data
  batches: prefixes       # whole sessions at once; or lanes: a click from each of many, with the state carried
  click_dropout: 0        # the share of clicks left out of the input
  recent: 1               # the epochs pass over this newest share of the train split,
  pretrain: false         # after a stage on all of it
  subnets: simultaneous   # how two learn; or alternating, residual or interleaved
  optimizer: adam         # for the encoder; or adagrad
  table_sums: row         # the table's Adagrad has a sum for each row; or for each element, which doubles its memory
  adagrad_start: 1.0e-12  # where Adagrad's sums of squared gradients start
  learning_rate: 0.004    # for the encoder
  table_learning_rate: 0.1   # Adagrad, for the item table
  schedule: linear        # the rates fall to zero over the epochs, and again over the catch-up; or constant
  clip: 5                 # largest gradient norm, encoder and table together; 0 for no clipping
  device: auto            # cpu, cuda, or auto: cuda where there is one
  precision: auto         # fp32, bf16, or auto: bf16 where it is the faster
  accumulation: 1         # split each step into this many passes: same result, less memory
  zero_stage: 0           # DeepSpeed's ZeRO stage for the encoder, with --workers: 0, 1 or 2

baseline:                 # takes the network's place, or joins it under hybrid.form
  kind: none              # pop, s-pop, item-knn or session-knn
  history: 100            # the latest clicks that count, of the session at hand and of each stored one
  most_clicks: 50000000   # kNN indexes the newest sessions that fit in this many clicks
  shrinkage: 20           # item-knn: added to each item's session count, against chance matches of rare items
  sample: 1000            # session-knn: of this many newest sessions that share an item,
  neighbours: 500         # this many nearest vote
  decay: 1                # session-knn: a click weighs this times as much as the next one
  sharpness: 1            # session-knn: a vote is the cosine to this power

hybrid:
  form: none              # weighted, switching or cascading: how the baseline joins the network
  weight: auto            # the baseline's say, from 0 to 1; auto takes the best on validation

warm:                     # under --from, where train.epochs: auto is 2
  replay: 0.25            # old targets that are mixed in for each new one
  retire_days: 90         # an item with no click for this long is dropped; 0 for never

checkpoint:
  every_seconds: 600      # and at each epoch's end; the same command resumes from the newest whole one
  keep: 2                 # the newest ones; the best epoch's stays too

evaluation:
  cutoffs: [5, 10, 20]    # each k of Recall@k, MRR@k and NDCG@k
  every_epochs: 1         # between validations; the last epoch always has one
  validation_cases: auto  # a larger split is sampled down to about this many; auto keeps validation under a tenth
                          # of the run. The test split is always scored whole
  best_by: ndcg           # or recall or mrr, at the largest cutoff: the model goes on from the best epoch

recovery:
  hang_seconds: 120       # Ray workers that make no progress for this long are replaced
  restarts: 5             # failures in a row, with no new checkpoint between them, that are retried
  wait_seconds: auto      # for room for the fewest workers: 900, or 30 on a cluster that could never hold them
  stop_seconds: 25        # for a last checkpoint after Ctrl-C or SIGTERM

metrics:                  # Prometheus
  host: auto              # loopback, or in a Ray job the node's address
  port: auto              # 9464, or a free port if that is taken; a number; or none
