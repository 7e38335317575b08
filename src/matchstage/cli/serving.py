"""The serve command."""

from typing import Annotated

import typer

from matchstage.cli.options import Exclude, ModelFile
from matchstage.machine import limited_to


def serve(
    model: ModelFile,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs MATCHSTAGE_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, metavar="N", help="0 picks one.")] = 8_000,
    exclude: Exclude = None,
    workers: Annotated[
        int, typer.Option(min=1, max=1_024, metavar="N", help="Processes, each using one core.")
    ] = 1,
) -> None:
    """Serve a model over HTTP, with a page to try it. Changed files are reloaded."""
    with limited_to(1):
        from matchstage.serve.server import serve

        serve(model, host, port, exclude or [], workers)
