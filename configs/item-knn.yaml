# The items whose sets of sessions are nearest, by cosine, to that of the last click.
baseline:
  kind: item-knn
