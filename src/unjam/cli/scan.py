"""`unjam scan`."""

import typer

from unjam.cli import options
from unjam.scanning import scan_sources
from unjam.settings.load import Overrides, load_settings
from unjam.terminal.commands import fix_command
from unjam.terminal.output import print_errors, print_json
from unjam.terminal.progress import progress_on_stderr


def scan(
    urls: options.Urls = None,
    as_json: options.Json = False,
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
) -> None:
    """Say which jobs have stopped, and why. Writes nothing.

    Exit status: 0 nothing above info, 1 findings, 2 a source could not be checked.
    """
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
    settings = load_settings(urls or (), config, overrides, service_key)
    with progress_on_stderr() as progress:
        report = scan_sources(settings.sources, progress)
    if as_json:
        print_json(report.to_json())
    else:
        from unjam.terminal.report import print_report

        print_report(report, fix_command())
    print_errors(report)
    raise typer.Exit(report.exit_status)
