import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { sleep } from '../support/wait.js';
import type { Fleet, Instance } from './fleet.js';
import type { Random } from './random.js';
import type { TOPOLOGIES, Topology } from './topologies.js';

interface Scene extends Topology {
  fleet: Fleet;
  random: Random;
}

export interface Fault {
  name: string;
  topology: keyof typeof TOPOLOGIES;
  /** Redis serves throughout, so no call may find it unavailable. */
  healthy?: boolean;
  /** What Redis may forget. A failover loses the last charges, and no accepted job. */
  forgets?: 'charges' | 'everything';
  /** It may be over before any call meets it. */
  brief?: boolean;
  longOnly?: boolean;
  /** Causes the fault, and mends whatever would not mend itself. */
  strike(scene: Scene): Promise<unknown>;
}

/** Longer than a decision's deadline and its slack, so that waiting the outage out fails. */
const outage = (random: Random) => sleep(random.between(3000, 5000));

async function repeatedly(action: () => unknown, random: Random): Promise<void> {
  for (let time = 0; time < 12; time++) {
    await action();
    await sleep(random.between(100, 300));
  }
}

const REDIS_FAULTS: Omit<Fault, 'topology'>[] = [
  {
    name: 'redis-killed',
    async strike({ master, random }) {
      await master.kill();
      await outage(random);
      await master.launch();
    },
  },
  {
    name: 'redis-frozen',
    async strike({ master, random }) {
      master.freeze();
      await outage(random);
      master.thaw();
    },
  },
  {
    name: 'redis-restarted-empty',
    brief: true,
    forgets: 'everything',
    async strike({ master }) {
      await master.kill();
      rmSync(join(master.directory, 'appendonlydir'), { recursive: true });
      await master.launch();
    },
  },
  {
    name: 'redis-restarted',
    brief: true,
    longOnly: true,
    strike: ({ master }) => master.kill().then(() => master.launch()),
  },
  {
    name: 'scripts-flushed',
    healthy: true,
    strike: ({ master, random }) => repeatedly(() => master.client.script('FLUSH'), random),
  },
  {
    name: 'out-of-memory',
    async strike({ master, random }) {
      await master.client.config('SET', 'maxmemory', 1);
      await outage(random);
      await master.client.config('SET', 'maxmemory', 0);
    },
  },
  {
    name: 'replies-dropped',
    async strike({ proxy, random }) {
      proxy.replies = 'drop';
      await outage(random);
      proxy.replies = 'pass';
      // TCP never resumes a stream with a gap in it.
      proxy.cut();
    },
  },
  {
    name: 'replies-cut',
    brief: true,
    strike: ({ proxy, random }) => repeatedly(() => (proxy.replies = 'cut-once'), random),
  },
  {
    name: 'connections-silenced',
    longOnly: true,
    strike: async ({ proxy, random }) => {
      proxy.silence();
      await outage(random);
    },
  },
  {
    // The connection that probes Redis stays up, so no outage gives the others away.
    name: 'subscriptions-silenced',
    healthy: true,
    strike: async ({ proxy }) => proxy.silence((sent) => /subscribe/i.test(sent)),
  },
  {
    // After an outage the main connection probes with the key that failed, so either key marks it.
    name: 'workers-silenced',
    healthy: true,
    strike: async ({ proxy }) => proxy.silence((sent) => !/subscribe|:probe|:rl1:/i.test(sent)),
  },
];

function processFault(signal: Instance['signal']): Fault {
  return {
    name: signal.toLowerCase(),
    topology: 'single',
    healthy: true,
    strike({ fleet, random }) {
      const victims = [true, false].map((worker) =>
        random.pick(fleet.serving.filter(({ role }) => role.worker === worker)),
      );
      return Promise.all(victims.map((victim) => fleet.replace(victim, signal)));
    },
  };
}

/** A deploy in the middle of an outage: instances stop and start without Redis. */
const DEPLOY_IN_OUTAGE: Fault = {
  name: 'deploy-in-outage',
  topology: 'single',
  longOnly: true,
  async strike(scene) {
    scene.master.freeze();
    await processFault('SIGTERM').strike(scene);
    scene.master.thaw();
  },
};

/** The old master never comes back. A frozen one closes no connection, like a host that is gone. */
function failovers(topology: Fault['topology']): Fault[] {
  const common = { topology, forgets: 'charges' } as const;
  return [
    {
      ...common,
      name: `${topology}-master-killed`,
      longOnly: true,
      strike: ({ master }) => master.kill(),
    },
    {
      ...common,
      name: `${topology}-master-frozen`,
      strike: async ({ master }) => master.freeze(),
    },
  ];
}

export const FAULTS: Fault[] = [
  ...REDIS_FAULTS.map((fault): Fault => ({ ...fault, topology: 'single' })),
  processFault('SIGKILL'),
  processFault('SIGTERM'),
  DEPLOY_IN_OUTAGE,
  ...failovers('sentinel'),
  ...failovers('cluster'),
];
