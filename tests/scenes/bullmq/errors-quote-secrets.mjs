// Errors quote secrets in the forms that real clients print.
import { finding, queue, ready, until, worker } from './lib.mjs';

const ERRORS = [
  `connect(host="db", password="Sekret9") failed`,
  `login refused for {'user': 'shop', 'password': 'two Sekret9'}`,
  `401 from the API, sent Authorization: Bearer Sekret9.abc`,
  `GET https://maps.example.com/route?key=Sekret9&from=a answered 403`,
  `cannot open AccountName=shop;AccountKey=Sekret9==;EndpointSuffix=example.com`,
];
const q = queue('partners');
const w = worker(q, async job => {
  throw new Error(ERRORS[job.data.n]);
});
await q.addBulk(ERRORS.map((_, n) => ({ name: `call-${'abcdefghij'[n]}`, data: { n } })));
await until(() => w.failed === ERRORS.length);

await ready([finding('exhausted-retries', q)], undefined, { repair: null, never_shows: 'Sekret' });
