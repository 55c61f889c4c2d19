# The most clicked items, whatever the session.
baseline:
  kind: pop
