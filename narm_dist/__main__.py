"""`python -m narm_dist` is `narm`."""

from narm_dist.cli.main import main

main()
