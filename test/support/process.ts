import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

const LOADER = new URL('./source-loader.js', import.meta.url).href;

export interface Fixture {
  child: ChildProcess;
  /** The first message that the fixture sent with `process.send`. */
  ready: any;
  /** Everything it has written to stdout and stderr. */
  output(): string;
  exited: Promise<{ code: number | null; signal: string | null }>;
  /** Sends a message and returns the next one that comes back. */
  ask(message: object): Promise<any>;
  stop(signal?: NodeJS.Signals): Promise<void>;
}

/** Runs `test/fixtures/<name>.ts` in its own process and waits for its first message. */
export async function startFixture(
  name: string,
  env: Record<string, string> = {},
  execArgv: string[] = [],
): Promise<Fixture> {
  const child = fork(fileURLToPath(new URL(`../fixtures/${name}.ts`, import.meta.url)), {
    env: { ...process.env, ...env },
    execArgv: ['--import', LOADER, ...execArgv],
    silent: true,
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
  const exited = once(child, 'close').then(([code, signal]) => ({ code, signal }));
  const nextMessage = () =>
    Promise.race([
      once(child, 'message').then(([message]) => message),
      exited.then(() => Promise.reject(new Error(`The fixture ${name} ended:\n${output}`))),
    ]);
  return {
    child,
    ready: await nextMessage(),
    output: () => output,
    exited,
    ask(message) {
      child.send(message);
      return nextMessage();
    },
    async stop(signal = 'SIGKILL') {
      child.kill(signal);
      await exited;
    },
  };
}
