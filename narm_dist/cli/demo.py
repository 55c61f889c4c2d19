"""`narm demo`."""

from typing import Annotated

import typer

from narm_dist.cli.train import train_and_show
from narm_dist.errors import NarmError

EXAMPLES = (["alder-tent"], ["birch-camera", "birch-lens"], ["cedar-kettle", "alder-teapot", "cedar-mug"])


def demo_command(
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where the log and the run go.")] = "narm-demo",
    workers: Annotated[int | None, typer.Option(metavar="N", help="Train on N Ray workers.")] = None,
) -> None:
    """Make up a small shop's click log, train on it, and recommend."""
    from narm_dist import api
    from narm_dist.data.demo_shop import shop_log
    from narm_dist.storage import locate

    log, run, text = locate(out) / "clicks.csv", locate(out) / "run", shop_log().encode()
    if not log.exists():
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(text)
    elif log.read_bytes() != text:
        raise NarmError(f"{log} exists and is not the demo's. Choose another --out.")
    train_and_show([str(log)], str(run), settings={"train.epochs": 3}, workers=workers)
    model = api.load(run)
    for session in EXAMPLES:
        print(f"\nAfter {', '.join(session)}:\n  {', '.join(model.recommend(session, k=5).items)}")
    print(f"\nTry: narm recommend {run} {' '.join(EXAMPLES[1])}")
