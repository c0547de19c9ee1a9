import { cpSync, mkdirSync, mkdtempSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { RedisServer } from '../support/redis-server.js';
import { emptyApp, OPTIONAL_PEERS, optionalPeers } from './packages.js';
import { compile, FORMATS, run, Workspace } from './workspace.js';

jest.setTimeout(900_000);

const BUNDLERS = [
  ...['esbuild', '@nestjs/cli@12', 'webpack@5', 'webpack-node-externals@3', 'ts-loader@9'],
  ...['tsconfig-paths-webpack-plugin@4', 'fork-ts-checker-webpack-plugin@9'],
];

/** The other optional peers are imported only by their own entry points. */
const PEERS_OF_THE_MODULE = [
  '@nestjs/microservices',
  '@nestjs/websockets',
  'bullmq',
  'class-transformer',
  'ioredis',
];

const workspace = new Workspace();
let app: string;
let redis: RedisServer;

beforeAll(async () => {
  redis = await RedisServer.start();
  const peers = [...optionalPeers('12'), 'bullmq@6', 'ioredis@6', 'class-transformer'];
  const packages = [...emptyApp('12'), ...peers, ...BUNDLERS, await workspace.pack()];
  app = await workspace.install('bundled', packages);
  await Promise.all(FORMATS.map((type) => compile(app, type, ['bundled.ts', 'bundled-peers.ts'])));
});

afterAll(async () => {
  await redis?.stop();
  workspace.remove();
});

/** One installation serves every case: the other optional peers are moved out of it meanwhile. */
async function withOnly(peers: string[], work: () => Promise<void>) {
  const moves = OPTIONAL_PEERS.filter((peer) => !peers.includes(peer)).map((peer) => [
    join(app, 'node_modules', peer),
    join(app, 'set-aside', peer),
  ]);
  for (const [installed, aside] of moves) {
    mkdirSync(dirname(aside), { recursive: true });
    renameSync(installed, aside);
  }
  try {
    await work();
  } finally {
    for (const [installed, aside] of moves) renameSync(aside, installed);
  }
}

/** A folder from which no node_modules can be found. */
const emptyFolder = () => mkdtempSync(join(workspace.root, 'deployed-'));

async function expectToPass(bundle: string, peers: string[]) {
  const env = { REDIS_URL: redis.url, PEERS: peers.join() };
  expect(await run(dirname(bundle), [process.execPath, bundle], env, 60_000)).toContain('Passed');
}

describe.each([
  { type: 'commonjs', format: 'cjs', file: 'main.cjs' },
  { type: 'module', format: 'esm', file: 'main.mjs' },
])('a bundle by esbuild, as $type,', ({ type, format, file }) => {
  async function bundleAndRun(entry: string, peers: string[]) {
    const bundle = join(emptyFolder(), file);
    await withOnly(peers, async () => {
      await run(join(app, type), [process.execPath, 'esbuild.mjs', entry, format, bundle]);
    });
    await expectToPass(bundle, peers);
  }

  it('runs with no optional peer', () => bundleAndRun('bundled.js', []));

  it('uses every optional peer', () => bundleAndRun('bundled-peers.js', OPTIONAL_PEERS));

  // The format decides only how a peer is imported, which the two cases above cover.
  if (type === 'module') {
    it.each(PEERS_OF_THE_MODULE)('runs with %s alone', (peer) =>
      bundleAndRun('bundled.js', [peer]),
    );
  }
});

describe("Nest's webpack build", () => {
  // It leaves out the packages that it finds in the project's own folder.
  beforeAll(() => symlinkSync(join(app, 'node_modules'), join(app, 'commonjs/node_modules')));

  /** Nest's webpack builder takes only a CommonJS project. Gives the folder that it writes. */
  async function build(entryFile: string, args: string[] = []): Promise<string> {
    const project = join(app, 'commonjs');
    const config = { sourceRoot: '.', entryFile, compilerOptions: { deleteOutDir: true } };
    writeFileSync(join(project, 'nest-cli.json'), JSON.stringify(config));
    // Both programs were checked when they were compiled.
    const tsconfig = {
      extends: './tsconfig.json',
      files: [`${entryFile}.ts`],
      compilerOptions: { noCheck: true },
    };
    writeFileSync(join(project, 'tsconfig.build.json'), JSON.stringify(tsconfig));
    const nest = [join(app, 'node_modules/.bin/nest'), 'build', '--builder', 'webpack'];
    await run(project, [...nest, ...args]);
    return join(project, 'dist');
  }

  it('runs with no optional peer, beside node_modules', () =>
    withOnly([], async () => expectToPass(join(await build('bundled'), 'bundled.js'), [])));

  it.each([
    ['runs with no optional peer', 'bundled', []],
    ['uses every optional peer', 'bundled-peers', OPTIONAL_PEERS],
  ])('%s, with node_modules in the bundle', async (_name, entry, peers) => {
    const deployed = emptyFolder();
    await withOnly(peers, async () => {
      const built = await build(entry, ['--webpackPath', 'webpack.config.cjs']);
      cpSync(built, deployed, { recursive: true });
    });
    await expectToPass(join(deployed, `${entry}.js`), peers);
  });
});
