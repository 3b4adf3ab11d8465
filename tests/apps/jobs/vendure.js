// A Vendure shop with scheduled tasks. `node vendure.js tables` makes its tables, and `node vendure.js worker` runs them.
const fs = require("node:fs");
const path = require("node:path");
const vendure = require("@vendure/core");

const { JOB_FOLDER, SHOP_DATABASE, SHOP_REDIS_PORT, SHOP_MORE_TASKS } = process.env;
const isSet = (name) => fs.existsSync(path.join(JOB_FOLDER, name));
const note = (outcome) => fs.appendFileSync(path.join(JOB_FOLDER, "runs.log"), `${outcome} ${Date.now() / 1000}\n`);
const fail = (message) => Promise.reject(new Error(message));
const forever = () => new Promise(() => {});

async function switchedJob() {
  note(isSet("throw") ? "threw" : "succeeded");
  return isSet("throw") ? fail("the ledger is locked") : { closed: true };
}

const moreTasks = [
  { id: "throws", execute: () => fail("the ledger is locked") },
  { id: "times-out", execute: forever, timeout: "2s" },
  { id: "hangs", execute: forever, timeout: "1d" },
  { id: "returns-nothing", execute: async () => {} },
  { id: "returns-null-error", execute: async () => ({ error: null }) },
  { id: "returns-error-count", execute: async () => ({ error: 0 }) },
  { id: "returns-error-list", execute: async () => ["error"] },
  { id: "returns-more-than-error", execute: async () => ({ error: "card 4242 was declined", charged: 11 }) },
];

function jobQueue() {
  if (!SHOP_REDIS_PORT) return vendure.DefaultJobQueuePlugin.init({});
  const { BullMQJobQueuePlugin } = require("@vendure/job-queue-plugin/package/bullmq");
  const connection = { host: "127.0.0.1", port: Number(SHOP_REDIS_PORT), maxRetriesPerRequest: null };
  return BullMQJobQueuePlugin.init({ connection });
}

const isWorker = process.argv[2] === "worker";
const ourTasks = [{ id: "close-ledger", execute: switchedJob }, ...(SHOP_MORE_TASKS ? moreTasks : [])];
const config = vendure.mergeConfig(vendure.defaultConfig, {
  apiOptions: { hostname: "127.0.0.1", port: 0 },
  authOptions: { superadminCredentials: { identifier: "admin", password: crypto.randomUUID() } },
  paymentOptions: { paymentMethodHandlers: [] },
  dbConnectionOptions: { ...JSON.parse(SHOP_DATABASE), synchronize: !isWorker },
  plugins: [vendure.DefaultSchedulerPlugin.init(), jobQueue()],
  schedulerOptions: {
    tasks: [
      ...vendure.defaultConfig.schedulerOptions.tasks,
      ...ourTasks.map((task) => new vendure.ScheduledTask({ schedule: "* * * * *", ...task })),
    ],
  },
});

if (isWorker) {
  vendure.bootstrapWorker(config).then((worker) => worker.startJobQueue()).then(() => console.log("Worker started"));
} else {
  vendure.bootstrap(config).then((server) => server.close()).then(() => process.exit());
}
