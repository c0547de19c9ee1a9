import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { node, ROOT, tsc } from './run.js';

const INPUTS = ['libs', 'package.json', 'package-lock.json', 'tsconfig.json', 'scripts/lib'];
const PAGE_PARTS = 'dashboard/assets/page-parts.cjs';
/** The libraries in the dashboard's page. htm's build holds Preact. */
const PAGE_LIBRARIES = ['htm', 'preact', 'uplot'];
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

/** Puts the dashboard's page into one module, with the licences of the libraries in it. */
function embedPage(outDir) {
  const parts = createRequire(import.meta.url)(join(ROOT, 'libs/resilience/src', PAGE_PARTS));
  const lines = Object.entries(parts).map(
    ([name, text]) => `exports.${name} = ${JSON.stringify(text)};\n`,
  );
  const licences = PAGE_LIBRARIES.map(
    (name) => `${name}\n\n${readFileSync(join(ROOT, 'node_modules', name, 'LICENSE'), 'utf8')}`,
  );
  const file = join(ROOT, outDir, PAGE_PARTS);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, lines.join(''));
  writeFileSync(join(dirname(file), 'LICENSES.txt'), licences.join('\n\n'));
}

/**
 * For CommonJS, TypeScript turns `import()` into a `require` inside a callback. There a bundler no
 * longer sees the `try` that makes the package optional, so the callback is taken away.
 */
function requirePeersDirectly() {
  const file = join(ROOT, 'dist/cjs/core/optional-peer.js');
  const inCallback = /Promise\.resolve\(\)\.then\(\(\) => (__importStar\(require\('[^']+'\)\))\)/g;
  writeFileSync(file, readFileSync(file, 'utf8').replace(inCallback, '$1'));
}

/** Builds the package twice, as ES modules and as CommonJS. */
export function buildPackage() {
  console.error('Building the package');
  rmSync(COMMONJS_MARKER, { force: true });
  compile('libs/resilience/tsconfig.lib.json', 'dist/esm');
  compile('libs/resilience/tsconfig.cjs.json', 'dist/cjs');
  embedPage('dist/esm');
  embedPage('dist/cjs');
  requirePeersDirectly();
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
