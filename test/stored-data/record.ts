// node --import ./test/support/source-loader.js test/stored-data/record.ts FILE
// Records a new format. It never overwrites a file: old ones are what later releases must read.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { RedisServer } from '../support/redis-server.js';
import { record } from './recording.js';

const [file] = process.argv.slice(2);
assert(file, 'Name the file to write');
const server = await RedisServer.start();
try {
  const { recordedAt, keys } = await record(server);
  const sorted = Object.fromEntries(Object.entries(keys).sort(([a], [b]) => (a < b ? -1 : 1)));
  writeFileSync(file, `${JSON.stringify({ recordedAt, keys: sorted }, null, 2)}\n`, { flag: 'wx' });
} finally {
  await server.stop();
}
