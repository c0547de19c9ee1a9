import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';

/** Whole systems from the benchmark, by seed, and the least share of the possible that each must serve. */
const FLOORS = {
  56: 99,
  57: 99,
  58: 99,
  59: 90,
  60: 80,
  61: 80,
  62: 70,
  63: 97,
  64: 45,
  65: 95,
  66: 97,
  69: 85,
  2081: 96,
  2138: 80,
};

it.each(Object.entries(FLOORS))(
  'the system of seed %s serves %i%% of its users',
  async (seed, floor) => {
    const program = ['--import', './test/support/source-loader.js', 'bench/src/systems/main.ts'];
    const { stdout } = await promisify(execFile)(process.execPath, [
      ...program,
      'ours',
      '--from',
      seed,
      '--count',
      '1',
      '--json',
    ]);
    expect(JSON.parse(stdout)[0].scores.ours.served).toBeGreaterThanOrEqual(floor);
  },
  120_000,
);
