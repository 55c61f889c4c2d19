# Session kNN in which the latest clicks count most.
extends: session-knn
baseline:
  decay: 0.6
  sharpness: 1.5
