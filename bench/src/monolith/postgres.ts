import { execFileSync } from 'node:child_process';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const DEBIAN_HOME = '/usr/lib/postgresql';
/** PostgreSQL refuses to run as root. */
const NOBODY = 65_534;

export function findPostgres(): string | undefined {
  const versions = existsSync(DEBIAN_HOME) ? readdirSync(DEBIAN_HOME) : [];
  return versions
    .map((version) => join(DEBIAN_HOME, version, 'bin'))
    .findLast((bin) => existsSync(join(bin, 'initdb')));
}

/** A server of its own, which listens only on a socket in its folder. */
export function startPostgres(bin: string): { host: string; stop(): void } {
  const host = mkdtempSync(join(tmpdir(), 'breakwater-postgres-'));
  const user = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;
  if (user) chownSync(host, user.uid, user.gid);
  const run = (program: string, ...args: string[]) =>
    execFileSync(join(bin, program), ['-D', join(host, 'data'), ...args], {
      ...user,
      cwd: host,
      stdio: 'ignore',
    });
  run('initdb', '--username=shop', '--auth=trust', '--no-sync');
  run('pg_ctl', '--options', `-k ${host} -c listen_addresses=''`, 'start');
  return {
    host,
    stop() {
      run('pg_ctl', '--mode=immediate', 'stop');
      rmSync(host, { recursive: true });
    },
  };
}
