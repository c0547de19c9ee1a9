import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fail, ROOT } from './run.js';

const HOME = join(ROOT, 'node_modules/.cache/redis-server');
const BIN = join(HOME, 'bin');
const INSTALL_COMMAND =
  process.platform === 'darwin' ? 'brew install redis' : 'sudo apt-get install redis-server';

const isOnPath = () => spawnSync('redis-server', ['--version']).status === 0;

/** Fetches the packages that the system lacks. Apt works in our own folder, so it needs no root. */
function download(archives) {
  const lists = join(HOME, 'lists');
  for (const folder of [lists, archives]) mkdirSync(join(folder, 'partial'), { recursive: true });
  const settings = [
    `Dir::State::Lists=${lists}`,
    `Dir::Cache=${HOME}`,
    `Dir::Cache::Archives=${archives}`,
    'Debug::NoLocking=true',
  ].flatMap((setting) => ['-o', setting]);
  const apt = (...args) =>
    execFileSync('apt-get', [...settings, '-qq', ...args], { stdio: 'pipe' });
  apt('update');
  apt('install', '--download-only', '--reinstall', '--no-install-recommends', 'redis-tools');
  rmSync(lists, { recursive: true });
}

function unpackDebianBuild() {
  const archives = join(HOME, 'archives');
  rmSync(HOME, { recursive: true, force: true });
  download(archives);
  for (const file of readdirSync(archives).filter((name) => name.endsWith('.deb'))) {
    execFileSync('dpkg-deb', ['--extract', join(archives, file), join(HOME, 'root')]);
  }
  // Debian ships one program, which acts by the name that it is called under.
  symlinkSync('redis-check-rdb', join(HOME, 'root/usr/bin/redis-server'));
  const launcher = `#!/bin/sh
root="\${0%/*}/../root"
for libraries in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-*; do
  export LD_LIBRARY_PATH="$libraries\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
exec "$root/usr/bin/redis-server" "$@"
`;
  mkdirSync(BIN);
  writeFileSync(join(BIN, 'redis-server'), launcher, { mode: 0o755 });
}

/** Makes sure that this process and its children find a `redis-server` on the PATH. */
export function provideRedisServer() {
  if (isOnPath()) return;
  process.env.PATH = `${BIN}${delimiter}${process.env.PATH}`;
  if (isOnPath()) return;
  console.error("No redis-server is on the PATH. Getting Debian's build.");
  try {
    unpackDebianBuild();
  } catch (error) {
    console.error(error.message);
  }
  if (!isOnPath()) fail(`The tests need redis-server. Run: ${INSTALL_COMMAND}`);
}
