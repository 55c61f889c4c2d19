# GRU4Rec with dwell-time boosting (Bogina and Kuflik, 2017). Any network can take this one setting.
extends: gru4rec
model:
  dwell_seconds: 75
