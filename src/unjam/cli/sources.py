"""The options that say where to look and by which thresholds, for the commands that take them all."""

import inspect
from collections.abc import Callable
from typing import Any

from unjam.cli import options
from unjam.settings.load import Overrides, Settings, load_settings


def settings_from(
    urls: options.Urls = None,
    grace: options.Grace = None,
    max_runtime: options.MaxRuntime = None,
    queue: options.Queues = None,
    prefix: options.Prefixes = None,
    app_dir: options.AppDir = None,
    timezone: options.Timezone = None,
    schema: options.Schema = None,
    service_key: options.ServiceKey = None,
    max_attempts: options.MaxAttempts = None,
    config: options.Config = None,
) -> Settings:
    overrides = Overrides(
        grace=grace,
        max_runtime=max_runtime,
        timezone=timezone,
        queues=tuple(queue or ()),
        prefixes=tuple(prefix or ()),
        app_dir=app_dir,
        schema=schema,
        max_attempts=max_attempts,
    )
    return load_settings(urls or (), config, overrides, service_key)


def takes_sources(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options of `settings_from` in place of the command's first parameter, which gets their result."""
    shared = inspect.signature(settings_from).parameters
    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]

    def run(**given: Any) -> None:
        command(settings_from(**{name: given.pop(name) for name in shared}), **given)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
