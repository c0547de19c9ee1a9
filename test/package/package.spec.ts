import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { RedisServer } from '../support/redis-server.js';
import { emptyApp, OPTIONAL_PEERS, optionalPeers } from './packages.js';
import { CHECKOUT, compile, FORMATS, run, Workspace } from './workspace.js';

jest.setTimeout(900_000);

const NODE_VERSIONS = ['20.19.0', '22', '24'];
const ADAPTERS = ['express', 'fastify'];
const MATRIX = NODE_VERSIONS.flatMap((node) =>
  FORMATS.flatMap((format) => ADAPTERS.map((adapter) => [node, format, adapter])),
);
const STALE_FILE = 'dist/esm/stale.js';

const workspace = new Workspace();
const nodes: Record<string, string> = {};
let tarball: string;
let redis: RedisServer;

beforeAll(async () => {
  mkdirSync(join(CHECKOUT, 'dist/esm'), { recursive: true });
  writeFileSync(join(CHECKOUT, STALE_FILE), '');
  redis = await RedisServer.start();
  tarball = await workspace.pack();
  for (const version of NODE_VERSIONS) nodes[version] = await workspace.node(version);
});

afterAll(async () => {
  await redis?.stop();
  workspace.remove();
});

/** The program checks itself, closes its app and must then end unaided. */
async function expectToPass(app: string, program: string, [node, format, adapter]: string[]) {
  const env = { ADAPTER: adapter, REDIS_URL: redis.url };
  const output = await run(join(app, format), [nodes[node], `${program}.js`], env, 60_000);
  expect(output).toContain(`Passed on Node v${node}`);
}

describe('the tarball', () => {
  it('holds the present build and no source or test', async () => {
    const files = (await run(CHECKOUT, ['tar', '-tzf', tarball])).trim().split('\n');
    const expected =
      /^package\/(dist\/(esm|cjs)\/.+|monitoring\/.+|package\.json|LICENSE|\w+\.md)$/;
    expect(files.filter((file) => !expected.test(file) || file.includes('.spec.'))).toEqual([]);
    expect(files).toContain('package/dist/esm/index.js');
    expect(files).not.toContain(`package/${STALE_FILE}`);
  });

  it('passes publint', async () => {
    const output = await run(CHECKOUT, ['node_modules/.bin/publint', '--strict', tarball]);
    expect(output).not.toMatch(/Errors:|Warnings:/);
  });

  it('passes @arethetypeswrong/cli', async () => {
    expect(await run(CHECKOUT, ['node_modules/.bin/attw', tarball])).toContain('No problems found');
  });
});

describe.each([
  { source: 'tarball', version: '11.1.4', matrix: MATRIX },
  { source: 'tarball', version: '12', matrix: MATRIX },
  { source: 'git URL', version: '11', matrix: MATRIX },
  { source: 'git URL', version: '12', matrix: MATRIX },
])('the $source in an empty Nest $version app', ({ source, version, matrix }) => {
  let app: string;

  beforeAll(async () => {
    const ours = source === 'tarball' ? tarball : await workspace.gitUrl();
    app = await workspace.install(`${source} ${version}`, [...emptyApp(version), ours]);
    await Promise.all(FORMATS.map((type) => compile(app, type, ['core.ts', 'missing-peers.ts'])));
  });

  it('brings no optional peer', () => {
    const installed = OPTIONAL_PEERS.filter((name) => existsSync(join(app, 'node_modules', name)));
    expect(installed).toEqual([]);
  });

  it.each(matrix)('works on Node %s, as %s, on %s', (...setup) => expectToPass(app, 'core', setup));

  it.each(FORMATS)('says how to install a missing peer, as %s', (format) =>
    expectToPass(app, 'missing-peers', [NODE_VERSIONS[0], format]),
  );

  it.each(FORMATS)('type-checks without skipLibCheck, as %s', async (format) => {
    const options = { skipLibCheck: false, declaration: true, noEmit: true };
    expect(
      await compile(app, format, ['types.ts', 'right-types.ts', 'wrong-types.ts'], options),
    ).toBe('');
  });
});

describe.each([
  {
    version: '11',
    opossum: '9',
    more: ['bullmq@5', 'ioredis@5', 'jest@29', 'ts-jest@29', '@jest/globals@29'],
  },
  { version: '12', opossum: '10', more: ['bullmq@6', 'ioredis@6'] },
])('Nest $version with every optional peer and opossum $opossum', ({ version, opossum, more }) => {
  let app: string;

  beforeAll(async () => {
    const packages = [...emptyApp(version), ...optionalPeers(version), ...more];
    app = await workspace.install(`peers ${version}`, [...packages, `opossum@${opossum}`, tarball]);
    await Promise.all(FORMATS.map((type) => compile(app, type, ['peers.ts'])));
  });

  it('uses that opossum', async () => {
    const path = 'require.resolve("opossum/package.json")';
    const ours = join(app, 'node_modules/nestjs-breakwater');
    const used = await run(ours, [process.execPath, '-p', `require(${path}).version`]);
    expect(used.split('.')[0]).toBe(opossum);
  });

  it.each(MATRIX)('works on Node %s, as %s, on %s', (...setup) =>
    expectToPass(app, 'peers', setup),
  );

  // Nest 12 is ESM only, which Jest cannot require.
  if (version === '11') {
    it("works in a CommonJS app's own Jest tests", async () => {
      const config = JSON.stringify({ preset: 'ts-jest', testRegex: 'own-test\\.ts$' });
      const command = [join(app, 'node_modules/.bin/jest'), '--json', '--config', config];
      const output = await run(join(app, 'commonjs'), command, { REDIS_URL: redis.url }, 120_000);
      expect(JSON.parse(output)).toMatchObject({ numPassedTests: 2, numFailedTests: 0 });
    });
  }
});
