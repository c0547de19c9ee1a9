import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';

/**
 * librdkafka's mock cluster on a free loopback port. It speaks Kafka's protocol, keeps offsets,
 * rebalances groups and evicts a member that is silent for its session. A group takes three seconds
 * to form, so no session may be shorter. It ends when its input closes, so a crash leaves nothing.
 */
export async function startKafka(): Promise<{ broker: string; stop(): Promise<unknown> }> {
  const args = ['-P', '-b', '', '-t', 'unused', '-X', 'test.mock.num.brokers=1'];
  const kcat = spawn('kcat', args, { stdio: ['pipe', 'ignore', 'pipe'] });
  await once(kcat, 'spawn').catch(() => {
    throw new Error('These tests need kcat. Run: apt-get install kcat');
  });
  const exited = once(kcat, 'exit');
  const stop = () => {
    kcat.stdin.end();
    return exited;
  };
  for await (const line of createInterface(kcat.stderr)) {
    const broker = /127\.0\.0\.1:\d+/.exec(line)?.[0];
    if (broker) return { broker, stop };
  }
  throw new Error('kcat ended before it had started a cluster');
}
