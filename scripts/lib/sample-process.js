import { spawn } from 'node:child_process';
import { once } from 'node:events';

/**
 * Runs the sample on a free loopback port. It gets none of this shell's settings, so it never
 * reaches a real Redis by accident.
 */
export async function startSample(nodeArguments, settings) {
  const env = { PORT: '0', NO_COLOR: '1', ...settings };
  const child = spawn(process.execPath, nodeArguments, { env });
  const exited = once(child, 'close');
  let output = '';
  const url = await new Promise((resolve, reject) => {
    const read = (text) => {
      output += text;
      const listening = /Listening on (\S+) /.exec(output);
      if (listening) resolve(listening[1]);
    };
    child.stdout.on('data', read);
    child.stderr.on('data', read);
    exited.then(([code]) => reject(new Error(`The sample ended with ${code}:\n${output}`)), reject);
  });
  return {
    url,
    /** Gives the exit code. */
    async stop(signal = 'SIGKILL') {
      child.kill(signal);
      return (await exited)[0];
    },
  };
}
