// What the jobs do. Each prints its start and its end, which is the truth that the tests go by.

// A stack would put the path of the checkout into the captures.
Error.stackTraceLimit = 0;

export const PAYLOAD = { card: "private-4111" };

export async function handle(name, does) {
  console.log(`started ${name}`);
  if (does === "hang") await new Promise(() => {});
  console.log(`${does === "throw" ? "threw" : "finished"} ${name}`);
  if (does === "throw") throw new Error(`${name} is out of paper`);
}
