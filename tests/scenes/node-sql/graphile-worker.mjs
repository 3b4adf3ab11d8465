// usage: node graphile-worker.mjs RELEASE URL SCHEMA. The schema `graphile_worker` gets every kind of line.
import { PAYLOAD, handle } from "./handlers.mjs";

const [release, connectionString, schema] = process.argv.slice(2);
const { run, runMigrations } = await import(`graphile-worker-${release}`);

// A migration stops the workers of every schema in the database, so all come first.
if (process.env.ONLY_MIGRATE) {
  await runMigrations({ connectionString, schema });
  process.exit();
}

const everything = `
* * * * * works ${JSON.stringify(PAYLOAD)}
* * * * * throws ${JSON.stringify(PAYLOAD)}
* * * * * gives_up ?max=1
* * * * * recovered ?max=1
* * * * * retried
* * * * * also_by_hand
* * * * * nameless ?id=renamed
* * * * * no_task
${release === "0.18" ? "* * * * * keyed ?jobKey=keyed" : ""}
0 ${(new Date().getUTCHours() + 12) % 24} * * * daily`;
const crontab = { graphile_worker: everything, stopped: "* * * * * works" }[schema] ?? "* * * * * works\n* * * * * hangs ?priority=1";

const isFirstBoot = !process.env.IS_RESTARTED;
let recoveries = 0;
const does = {
  works: () => "finish",
  also_by_hand: (job) => (job.payload._cron ? "finish" : "throw"),
  daily: () => "finish",
  throws: (job) => (job.payload._cron ? "throw" : "finish"),
  gives_up: () => "throw",
  nameless: () => "throw",
  keyed: () => "throw",
  recovered: () => (recoveries++ ? "finish" : "throw"),
  retried: (job) => (job.attempts > 1 ? "finish" : "throw"),
  hangs: () => (isFirstBoot ? "hang" : "finish"),
};
const tasks = Object.entries(does).map(([name, what]) => [name, (_, { job }) => handle(name, what(job))]);
const runner = await run({ connectionString, schema, crontab, taskList: Object.fromEntries(tasks), maxPoolSize: 3 });

// The application's own jobs, which neither prove a schedule nor fail it.
if (schema === "graphile_worker") {
  const addByHand = () => ["also_by_hand", "throws", "daily"].forEach((name) => runner.addJob(name, {}, { maxAttempts: 1 }));
  setInterval(() => new Date().getSeconds() === 30 && addByHand(), 1000);
}
