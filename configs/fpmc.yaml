# A factorised transition from the last item (Rendle et al., WWW 2010). Sessions are anonymous, so it has no user term.
extends: bpr-mf
model:
  decoder: fully-connected
  history: 1
