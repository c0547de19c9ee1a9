import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Set-up output goes to stderr, so that stdout holds only what was asked for. */
const TO_STDERR = ['ignore', 2, 2];

export function fail(message) {
  console.error(message);
  process.exit(1);
}

/** Runs a step. If it fails, this process ends with its code. */
export function run(command, args, options) {
  const { error, status } = spawnSync(command, args, { cwd: ROOT, stdio: TO_STDERR, ...options });
  if (error) fail(`Could not run ${command}: ${error.message}`);
  if (status !== 0) process.exit(status ?? 1);
}

export const node = (args, options) => run(process.execPath, args, options);

export const tsc = (...args) => node(['node_modules/typescript/bin/tsc', ...args]);
