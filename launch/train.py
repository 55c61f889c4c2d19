#!/usr/bin/env python3
"""`narm train` as a Ray job, on the job's cluster.

ray job submit --working-dir . -- python launch/train.py DATA --out RUN --workers 8
"""

import sys

from narm_dist.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
