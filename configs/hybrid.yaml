# The default network and session kNN together. Set hybrid.form=switching or cascading for the other two forms.
extends: session-knn-recency
hybrid:
  form: weighted
