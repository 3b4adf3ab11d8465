// The BullMQ driver's application and faults, on Redis.
export { has } from '../bullmq/lib.mjs';
export { App } from './bullmq-app.mjs';
export { FAULTS, RARE_FAULTS } from './bullmq-faults.mjs';
