import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { access, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import amqp from 'amqplib';
import { freePort } from '../../support/free-port.js';
import { eventually } from '../../support/wait.js';

/** Debian's own script, without the wrapper that switches to the system's user. */
const SERVER = '/usr/lib/rabbitmq/bin/rabbitmq-server';
/** The shell ends its own process group when its input closes, so a crashed test leaves nothing. */
const SCRIPT = `epmd & ${SERVER} & read -r _; kill -9 0`;

/** A broker of the test's own, on free loopback ports. */
export async function startRabbit(): Promise<{ url: string; stop(): Promise<void> }> {
  await access(SERVER).catch(() => {
    throw new Error('These tests need RabbitMQ. Run: apt-get install rabbitmq-server');
  });
  const home = await mkdtemp(join(tmpdir(), 'breakwater-rabbit-'));
  const [port, epmdPort, distributionPort] = [await freePort(), await freePort(), await freePort()];
  await writeFile(join(home, 'plugins'), '[].');
  await writeFile(join(home, 'rabbitmq.conf'), `listeners.tcp.default = 127.0.0.1:${port}\n`);
  const env = {
    ...process.env,
    HOME: home,
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: `${epmdPort}`,
    RABBITMQ_NODENAME: `test${port}@localhost`,
    RABBITMQ_DIST_PORT: `${distributionPort}`,
    RABBITMQ_CONF_ENV_FILE: join(home, 'none'),
    RABBITMQ_CONFIG_FILE: join(home, 'rabbitmq.conf'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(home, 'plugins'),
    RABBITMQ_MNESIA_BASE: join(home, 'data'),
    RABBITMQ_LOG_BASE: join(home, 'log'),
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '+S 1:1 +sbwt none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}',
  };
  const shell = spawn('sh', ['-c', SCRIPT], {
    env,
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  const exited = once(shell, 'exit');
  const stop = async () => {
    shell.stdin.end();
    await exited;
    await rm(home, { recursive: true, force: true, maxRetries: 5 });
  };
  const url = `amqp://127.0.0.1:${port}`;
  try {
    await eventually(async () => (await amqp.connect(url)).close(), 120_000);
  } catch (error) {
    await stop();
    throw error;
  }
  return { url, stop };
}
