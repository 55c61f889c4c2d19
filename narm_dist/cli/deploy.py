"""`narm export`, `narm publish` and `narm serve`."""

from typing import Annotated

import typer

from narm_dist.cli.predict import DeviceOption, ModelArgument
from narm_dist.errors import NarmError

OnnxOption = Annotated[bool, typer.Option("--onnx", help="Add model.onnx, and the item vectors as Parquet.")]
KOption = Annotated[int, typer.Option("-k", metavar="N", help="How many items model.onnx lists.")]


def export_command(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run, or any other model.")],
    out: Annotated[str, typer.Option(metavar="MODEL", help="A new folder, or an earlier export to replace.")],
    onnx: OnnxOption = False,
    k: KOption = 20,
) -> None:
    """Write a checked copy of a model that stands alone."""
    from narm_dist import api

    print(f"The model is in {api.export(run, out, onnx, k)}")


def publish_command(
    to: Annotated[str, typer.Option(metavar="FOLDER", help="The folder that is served.")],
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="A finished run.")] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back one version, instead of RUN.")
    ] = False,
    tolerance: Annotated[
        float, typer.Option(metavar="SHARE", help="Accept a model that is worse by up to this share.")
    ] = 0.0,
    force: Annotated[bool, typer.Option("--force", help="Switch whatever the comparison says.")] = False,
    keep: Annotated[int, typer.Option(metavar="N", help="How many versions stay.")] = 5,
    onnx: OnnxOption = False,
    k: KOption = 20,
    workers: Annotated[
        str | None, typer.Option(metavar="N|MIN:MAX", help="Ray workers for learning the test clicks.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Make a run's model the live one, if it is no worse on clicks that neither has trained on."""
    from narm_dist import api
    from narm_dist.cli.display import noting

    if (run is None) != rollback:
        raise NarmError("Give either a RUN to publish, or --rollback.")
    if run is None:
        version = api.roll_back(to, noting)
    else:
        version = api.publish(
            run,
            to,
            tolerance=tolerance,
            force=force,
            keep=keep,
            onnx=onnx,
            k=k,
            workers=workers,
            device=device,
            report=noting,
        )
    print(f"Version {version['number']} is live in {to}, from {version['run']}")


def serve_command(
    model: ModelArgument,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    device: DeviceOption = "auto",
) -> None:
    """Answer POST /recommend over HTTP, and pick up each newly published model."""
    from narm_dist import api
    from narm_dist.cli.display import noting

    api.serve(model, port, host, device, noting)
