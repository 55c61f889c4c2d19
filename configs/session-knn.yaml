# Session kNN as in Jannach and Ludewig, RecSys 2017: similar recent sessions vote for their items.
baseline:
  kind: session-knn
