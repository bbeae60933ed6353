"""`codecot serve`: a recipe behind OpenAI's API."""

import logging
import socket
from typing import Annotated

import typer

from codecot.cli.options import ModelOptions, with_groups
from codecot.cli.recipe_options import RecipeOptions
from codecot.errors import InputError

log = logging.getLogger(__name__)


@with_groups
def serve(
    *,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a key.")] = "127.0.0.1",
    key: Annotated[
        str | None, typer.Option(help="The API key that clients must send.", envvar="CODECOT_SERVE_KEY")
    ] = None,
    no_store: Annotated[bool, typer.Option("--no-store", help="Keep no prompt or reply in the reply store.")] = False,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, help="Requests solved at once. By default 8, and 1 on the local model.", envvar="CODECOT_WORKERS"
        ),
    ] = None,
    recipe_options: RecipeOptions,
    model_options: ModelOptions,
) -> None:
    """Serve a recipe at /v1, to any client of OpenAI's chat completions."""
    import uvicorn

    from codecot.models.budget import describe
    from codecot.service import Service, is_loopback

    key = key and key.strip()
    if not key and not is_loopback(host):
        raise InputError(f"Whoever reaches {host} could spend your money and run code. Set a key in CODECOT_SERVE_KEY.")
    spec = recipe_options.spec()
    model = model_options.connect(keep_replies=not no_store)
    recipe_options.warn_if_tuned_on_other(model)
    asked = [rung or model for rung in spec.build(model).rung_models()]
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}). Give another --port or --host.") from None
    with listener:
        for each in asked:
            each.check()
        service = Service(spec.build, model, workers or asked[0].default_workers, key)
        address = f"[{host}]" if listener.family == socket.AF_INET6 else host
        log.info("Recipe: %s", spec.recipe.in_words())
        log.info("Serving at http://%s:%d/v1. Ctrl-C stops it.", address, listener.getsockname()[1])
        config = uvicorn.Config(service.app, log_level="warning", lifespan="off", timeout_graceful_shutdown=5)
        try:
            uvicorn.Server(config).run([listener])
        finally:
            log.info("Spent %s.", describe(model.spent))
