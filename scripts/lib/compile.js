import { cpSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { node, ROOT, tsc } from './run.js';

const INPUTS = ['libs', 'package.json', 'package-lock.json', 'tsconfig.json', 'scripts/lib'];
const ASSETS = 'dashboard/assets';
/** Written last, so its time is that of the last whole build. */
const COMMONJS_MARKER = join(ROOT, 'dist/cjs/package.json');

function treeOf(path) {
  const top = join(ROOT, path);
  const below = statSync(top).isDirectory() ? readdirSync(top, { recursive: true }) : [];
  return [top, ...below.map((entry) => join(top, entry))];
}

/** Compiles a project, then removes from `outDir` whatever the compiler did not write. */
export function compile(project, outDir) {
  const modifiedAt = (path) => statSync(path).mtimeMs;
  const before = existsSync(join(ROOT, outDir)) ? treeOf(outDir) : [];
  const files = before.filter((path) => statSync(path).isFile());
  const times = files.map(modifiedAt);
  tsc('-p', project);
  for (const [index, path] of files.entries()) {
    if (modifiedAt(path) === times[index]) rmSync(path);
  }
}

/** Builds the package twice, as ES modules and as CommonJS. */
export function buildPackage() {
  console.error('Building the package');
  rmSync(COMMONJS_MARKER, { force: true });
  compile('libs/resilience/tsconfig.lib.json', 'dist/esm');
  compile('libs/resilience/tsconfig.cjs.json', 'dist/cjs');
  for (const format of ['esm', 'cjs']) {
    cpSync(join(ROOT, 'libs/resilience/src', ASSETS), join(ROOT, 'dist', format, ASSETS), {
      recursive: true,
    });
  }
  writeFileSync(COMMONJS_MARKER, '{ "type": "commonjs" }\n');
}

export function buildPackageIfStale() {
  const builtAt = statSync(COMMONJS_MARKER, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (INPUTS.flatMap(treeOf).some((path) => statSync(path).mtimeMs > builtAt)) buildPackage();
}

/** Returns the path of the sample's main file. */
export function buildSample() {
  buildPackageIfStale();
  console.error('Building the sample');
  node(['node_modules/@nestjs/cli/bin/nest.js', 'build']);
  return join(ROOT, 'dist/apps/api/main.js');
}
