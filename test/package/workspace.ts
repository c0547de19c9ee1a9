import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
export const FORMATS = ['commonjs', 'module'];

/** `npm run` passes this checkout's settings on, and a user's app would have none of them. */
const USER_ENV = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(npm_config_(legacy_peer_deps|local_prefix)|node_path|node_env)$/i.test(name),
  ),
);

/** Gives stdout. Rejects with all the output if the program fails, or does not end by itself. */
export function run(cwd: string, [file, ...args]: string[], env = {}, timeout = 480_000) {
  return new Promise<string>((resolve, reject) => {
    const options = { cwd, env: { ...USER_ENV, ...env }, timeout, killSignal: 'SIGKILL' as const };
    execFile(file, args, options, (error, stdout) => {
      if (!error) resolve(stdout);
      else reject(new Error(`${error.killed ? 'Timed out. ' : ''}${error.message}\n${stdout}`));
    });
  });
}

/** A folder outside the checkout, where nothing can resolve to our own node_modules. */
export class Workspace {
  readonly root = mkdtempSync(join(tmpdir(), 'breakwater-package-'));

  async pack(): Promise<string> {
    const output = await run(CHECKOUT, ['npm', 'pack', '--json', '--pack-destination', this.root]);
    return join(this.root, JSON.parse(output)[0].filename);
  }

  /** Commits the files as they are now to a new repository, and gives its URL. */
  async gitUrl(): Promise<string> {
    const repository = join(this.root, 'repository');
    const url = `git+${pathToFileURL(repository)}`;
    if (existsSync(repository)) return url;
    const files = await run(CHECKOUT, ['git', 'ls-files', '-co', '--exclude-standard', '-z']);
    for (const file of files.split('\0')) {
      const source = join(CHECKOUT, file);
      if (file && existsSync(source)) cpSync(source, join(repository, file));
    }
    const git = ['git', '-c', 'user.name=test', '-c', 'user.email=test@example.com'];
    for (const command of ['init -q', 'add .', 'commit -q --no-gpg-sign -m snapshot']) {
      await run(repository, [...git, ...command.split(' ')]);
    }
    return url;
  }

  async install(name: string, packages: string[]): Promise<string> {
    const folder = join(this.root, name.replace(/\W+/g, '-'));
    mkdirSync(folder);
    writeFileSync(join(folder, 'package.json'), '{ "private": true }');
    await run(folder, ['npm', 'install', '--no-audit', '--prefer-offline', ...packages]);
    return folder;
  }

  async node(version: string): Promise<string> {
    const folder = await this.install(`node ${version}`, [`node@${version}`]);
    return join(folder, 'node_modules/node/bin/node');
  }

  remove(): void {
    rmSync(this.root, { recursive: true, force: true });
  }
}

/** Copies the app's source into a folder for one module format, and runs the compiler on it. */
export function compile(app: string, type: string, files: string[], options = {}) {
  const folder = join(app, type);
  const compilerOptions = {
    target: 'ES2023',
    module: 'nodenext',
    types: ['node'],
    strict: true,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
    skipLibCheck: true,
    ...options,
  };
  cpSync(join(CHECKOUT, 'test/package/app'), folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ type }));
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
  return run(folder, [join(app, 'node_modules/.bin/tsc')]);
}
