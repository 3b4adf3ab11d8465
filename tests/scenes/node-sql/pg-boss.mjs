// usage: node pg-boss.mjs RELEASE URL SCHEMA. The schema `pgboss` gets every kind of schedule, and any other one or two.
import { PAYLOAD, handle } from "./handlers.mjs";

const [release, connectionString, schema] = process.argv.slice(2);
const library = await import(`pg-boss-${release}`);
const boss = new (library.PgBoss ?? library.default)({ connectionString, schema, max: 3 });
boss.on("error", console.error);
await boss.start();
process.on("SIGTERM", () => boss.stop().then(() => process.exit()));

const MINUTELY = "* * * * *";
const inTwelveHours = `0 ${(new Date().getUTCHours() + 12) % 24} * * *`;

async function schedule(name, { cron = MINUTELY, data, options, queue, does = (job) => job.data?.does } = {}) {
  await boss.createQueue(name, { name, ...queue });
  await boss.schedule(name, cron, data, options);
  if (does) await boss.work(name, ([job]) => handle(name, does(job)));
}

await schedule("works", { data: PAYLOAD });
if (schema !== "stopped") await schedule("hangs", { does: () => "hang" });
if (schema === "pgboss") {
  let attempts = 0;
  await schedule("throws", { data: { does: "throw" } });
  await schedule("retried", { does: () => (attempts++ % 2 ? "finish" : "throw") });
  await schedule("daily", { cron: inTwelveHours, options: { tz: "Europe/Berlin" } });
  await schedule("no-worker", { queue: { policy: "short" }, does: null });
  await schedule("retired", { does: null });
  await boss.work("retired", () => boss.unschedule("retired").then(() => handle("retired", "throw")));
  if (release >= 11) {
    await schedule("shared", { data: { does: "throw" }, options: { key: "bad" } });
    await boss.schedule("shared", MINUTELY, { does: "finish" }, { key: "good" });
  }
  if (release >= 12) {
    await schedule("rrule", { cron: "FREQ=MINUTELY" });
    await schedule("seconds", { cron: "*/30 * * * * *", options: { precision: "second" } });
    await schedule("paused");
    await boss.pauseQueue("paused");
  }
  // The application's own jobs, which neither prove a schedule nor fail it.
  const sendByHand = () => Promise.all([boss.send("throws"), boss.send("works", { does: "throw" })]);
  await boss.send("daily");
  setInterval(sendByHand, 70_000);
}
