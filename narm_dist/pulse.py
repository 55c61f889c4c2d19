"""This process's sign of life: a count that rises whenever it gets something done, or waits for a good reason.

The coordinator takes workers for hung when none of their counts has risen for a while.
"""

count = 0


def beat() -> None:
    global count
    count += 1
