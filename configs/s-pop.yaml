# The session's own most clicked items, then the most clicked overall.
baseline:
  kind: s-pop
