import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';

type Commands = Record<string, (argument: never) => unknown>;

/** Lets the parent process call these functions, one at a time. */
export function obey(commands: Commands): void {
  process.on('message', ([name, argument]: [string, never]) => {
    void Promise.resolve(commands[name]?.(argument)).then((result) => process.send?.({ result }));
  });
  process.on('disconnect', () => process.exit());
  process.send?.({});
}

/** A child process that has called `obey`. */
export class Process<Known extends Commands> {
  private constructor(private readonly child: ChildProcess) {}

  static async start<Known extends Commands>(file: string): Promise<Process<Known>> {
    const child = fork(new URL(file, import.meta.url)).on('exit', (code) => {
      if (!child.killed) throw new Error(`${file} ended with ${code}.`);
    });
    await once(child, 'message');
    return new Process(child);
  }

  async ask<Name extends keyof Known>(name: Name, argument: Parameters<Known[Name]>[0]) {
    this.child.send([name, argument]);
    const [{ result }] = (await once(this.child, 'message')) as [{ result: unknown }];
    return result as Awaited<ReturnType<Known[Name]>>;
  }

  async kill(): Promise<void> {
    this.child.kill('SIGKILL');
    await once(this.child, 'exit');
  }
}

export const ignore = (): undefined => undefined;
