import random
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.cadences import cron
from unjam.base.errors import UnjamError
from unjam.cron import Cadence
from unjam.schedulers.bullmq.medusa.app_source import MAX_FILE_BYTES, AppSource, JobFile, read_jobs

SHOP = Path(__file__).parent / "apps" / "shop"
CONFIG = '{ name: "sync", schedule: "0 2 * * *" }'
PLAIN = f"export const config = {CONFIG}"
NIGHTLY = cron("0 2 * * *")

BOTH_LANGUAGES = [
    f"export default async function job(container) {{ const config = {{ name: 'inner' }} }}\n{PLAIN}",
    f"const config = {CONFIG}\nexport {{ config }}",
    f"export {{ job as default, settings as config }}\nconst settings = {CONFIG}\nfunction job() {{}}",
    f"export const other = 1, config = Object.freeze({CONFIG})",
    f"exports.config = {CONFIG}",
    f"module.exports.config = {CONFIG}",
    f"module.exports['config'] = {CONFIG}",
    f"const config = {CONFIG}; module.exports = {{ async default() {{}}, config }}",
    f"Object.assign(module.exports, {{ config: {CONFIG} }})",
    f'Object.defineProperty(exports, "__esModule", {{}}); exports.config = void 0; exports.config = {CONFIG}',
    "const name = `sync`, HOUR = 2; export const config = { name, schedule: `0 ${HOUR} * * *` }",
    "const JOBS = { a: { id: 'sy' + 'nc' } }; export const config = { 'name': JOBS.a.id, ['schedule']: '0 2 * * *' }",
    "const base = { name: 'base', schedule: '0 2 * * *' }; export const config = { ...base, name: 'sync' }",
    "export const config = { ...imported, name: '\\x73yn\\u0063', schedule: { cron: '0 2 * * *' } }",
    "export const config = {\n  // name: 'old',\n  name: /* new */ 'sync',\n  schedule: '0 2 * * *', // nightly\n}",
    f"// export const config = {{ name: 'old' }}\nconst text = \"exports.config = {{name: 'quoted'}}\"\n{PLAIN}",
    f"\ufeff#!/usr/bin/env node\r\n// café\r\n{PLAIN}\r\n",
    f"throw new Error('never run')\n{PLAIN}",
]
TYPESCRIPT = [
    f"import type {{ Config }} from 'x'\nexport const config: Config = {CONFIG} as const",
    f"export const config = ({CONFIG} as const) satisfies Config",
    f"export const config = <Config>{CONFIG}",
    "enum Job { Other, Sync = 'sync' }\nexport const config = { name: Job.Sync, schedule: '0 2 * * *' }",
    f"const config = {CONFIG}\nexport = {{ config }}",
]


@pytest.fixture
def app(tmp_path):
    def with_file(source, name="job.ts"):
        path = tmp_path / "src" / "jobs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        return read_jobs(tmp_path)

    return with_file


def test_real_application_gives_config_names_not_file_names():
    source = read_jobs(SHOP)
    jobs = {job.name: job for job in source.jobs}
    assert (len(jobs), source.unreadable) == (7, ())
    assert jobs["inventory-sync"] == JobFile("inventory-sync", "src/jobs/sync-stock.js", cron("*/10 * * * * *"), None)
    assert jobs["warm-cache"].executions == 2


@pytest.mark.parametrize(
    ("source", "name"),
    [(source, name) for source in BOTH_LANGUAGES for name in ("job.js", "job.ts")]
    + [(source, "job.ts") for source in TYPESCRIPT],
)
def test_each_way_of_writing_a_config_gives_the_same_job(app, source, name):
    assert app(source, name) == AppSource((JobFile("sync", f"src/jobs/{name}", NIGHTLY, None),), ())


def test_latin_1_comment_is_passed_over_as_node_does(app):
    assert app(f"// café\n{PLAIN}".encode("latin-1")).jobs[0].name == "sync"


@pytest.mark.parametrize(
    ("fields", "cadence", "executions"),
    [
        ("schedule: { interval: 5 * 60_000, numberOfExecutions: 3 }", Cadence(every=timedelta(minutes=5)), 3),
        ("schedule: { cron: '0 2 * * *' }, numberOfExecutions: 3", NIGHTLY, None),
        ("schedule: '0 2 * * *', numberOfExecutions: 1", NIGHTLY, 1),
        ("schedule: process.env.CRON ?? '0 2 * * *'", None, None),
        ("schedule: { interval: 1e400 }", None, None),
        ("schedule: { interval: 1 / 0 }", None, None),
    ],
)
def test_schedule_and_executions_are_read_as_medusa_reads_them(app, fields, cadence, executions):
    (job,) = app(f"export const config = {{ name: 'sync', {fields} }}").jobs
    assert (job.cadence, job.executions) == (cadence, executions)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import { NAME } from './_names'; export const config = { name: NAME }", "not a constant"),
        ("export const config = { name: `sync-${process.env.REGION}` }", "not a constant"),
        ("export const config = { name: 'sync', ...overrides }", "not a constant"),
        ("const more = { ...overrides }; export const config = { name: 'sync', ...more }", "not a constant"),
        ("export const config = { name: 'sync', [key]: 'other' }", "not a constant"),
        ("export const config = configFor('sync')", "not a constant"),
        (f"{PLAIN}\nif (process.env.STAGE) config.name = 'staged'", "not a constant"),
        (f"{PLAIN}\nif (process.env.STAGE) Object.assign(config, staged)", "not a constant"),
        (f"{PLAIN}\nconfig.name += suffix", "not a constant"),
        (f"if (process.env.ON) exports.config = {CONFIG}", "not a constant"),
        (f"const config = {CONFIG}; export {{ config }} from './other'", "exports no config"),
        (f"const config = {CONFIG}", "exports no config"),
        ("", "exports no config"),
        ("\n\nexport const config = { name: = }", "syntax error on line 3"),
        (f"defineFileConfig({{ isDisabled: () => !process.env.ON }})\n{PLAIN}", "whether sync is switched on"),
        (f";(0, utils_1.defineFileConfig)({{}})\n{PLAIN}", "whether sync is switched on"),
        (f"if (off) defineFileConfig({{ isDisabled: () => true }})\n{PLAIN}", "whether sync is switched on"),
        pytest.param("export const config = " + "(" * 5000 + "1" + ")" * 5000, "too deeply", id="nested"),
        pytest.param(PLAIN + " " * MAX_FILE_BYTES, "limit of 1,000,000 bytes", id="huge"),
        pytest.param(
            "let name = 'a';" + "name = name + name;" * 99 + "exports.config = { name }",
            "not a constant",
            id="doubling",
        ),
    ],
)
def test_job_that_only_running_would_name_is_unreadable_not_guessed(app, source, cause):
    result = app(source)
    assert result.jobs == ()
    (sentence,) = result.unreadable
    assert sentence.startswith("src/jobs/job.ts ")
    assert cause in sentence


@pytest.mark.parametrize(
    "name",
    [
        "_shared.ts",
        "index.ts",
        "a/index.js",
        "job.d.ts",
        "job.spec.ts",
        "job.test.js",
        "__tests__/job.ts",
        "README.md",
        "job.js.map",
        "job.mjs",
        "job.tsx",
    ],
)
def test_files_that_medusa_does_not_load_are_passed_over(app, name):
    assert app(PLAIN, name) == AppSource((), ())


@pytest.mark.parametrize("name", ["erp/nightly/job.ts", "_drafts/job.ts", "reindex.ts", "job.integration.js"])
def test_files_that_medusa_loads_are_read(app, name):
    assert [job.path for job in app(PLAIN, name).jobs] == [f"src/jobs/{name}"]


def test_broken_link_is_unreadable_and_the_other_jobs_are_read(app, tmp_path):
    app(PLAIN)
    (tmp_path / "src/jobs/gone.ts").symlink_to("nowhere")
    source = read_jobs(tmp_path)
    assert (len(source.jobs), source.unreadable) == (1, ("src/jobs/gone.ts is not a file.",))


def test_missing_folder_is_named(tmp_path):
    with pytest.raises(UnjamError, match=r"src/jobs: No such file or directory"):
        read_jobs(tmp_path)


def test_half_written_file_is_a_job_or_unreadable_never_a_crash(app):
    rng = random.Random(1)
    for _ in range(500):
        source = rng.choice(BOTH_LANGUAGES + TYPESCRIPT)
        cut = rng.randrange(len(source))
        result = app(source[:cut] + rng.choice(["", *"{}()[]`'\\=,."]) + source[cut + rng.randrange(12) :])
        assert len(result.jobs) + len(result.unreadable) == 1
