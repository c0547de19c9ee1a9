import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT, run } from './run.js';

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));

function matchesLockFile(directory) {
  const { packages } = readJson(join(directory, 'package-lock.json'));
  return Object.entries(packages).every(([path, { optional, link, version }]) => {
    if (optional || !path.startsWith('node_modules/')) return true;
    const manifest = join(directory, path, 'package.json');
    return existsSync(manifest) && (link || readJson(manifest).version === version);
  });
}

/** Installs what a folder's lock file lists, unless it is all there. */
export function installPackages(folder = '.') {
  const cwd = join(ROOT, folder);
  if (matchesLockFile(cwd)) return;
  console.error(`Installing packages in ${cwd}`);
  // Under NODE_ENV=production npm would leave out the compiler.
  run('npm', ['install', '--no-save', '--include=dev'], {
    cwd,
    shell: process.platform === 'win32',
  });
}
