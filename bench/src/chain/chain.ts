import type { Place } from './contenders/contender.js';
import { startHaproxy, type Proxy } from './contenders/haproxy.js';
import type { ContenderName } from './contenders/index.js';
import type { DatabaseCommands } from './database.js';
import { Process } from '../process.js';
import type { ServiceCommands, Setup, Trouble } from './service.js';
import type { Shape } from './shape.js';

const startService = () => Process.start<ServiceCommands>('chain/service.js');

interface Service {
  readonly role: Place['role'];
  process: Process<ServiceCommands>;
  /** How to open it again where it was. */
  setup?: Setup;
}

/** One contender's processes: the database, and each replica of each service. */
export class Chain {
  private readonly proxies: Proxy[] = [];

  private constructor(
    private readonly contender: ContenderName,
    readonly shape: Shape,
    private readonly database: Process<DatabaseCommands>,
    /** The replicas of each service, from inventory to the gateway. */
    private readonly tiers: Service[][],
  ) {}

  static async start(contender: ContenderName, shape: Shape): Promise<Chain> {
    const tier = (role: Place['role'], length = 1): Promise<Service[]> =>
      Promise.all(Array.from({ length }, async () => ({ role, process: await startService() })));
    const [database, ...tiers] = await Promise.all([
      Process.start<DatabaseCommands>('chain/database.js'),
      tier('inventory', shape.replicas),
      tier('orders'),
      ...Array.from({ length: shape.services - 3 }, () => tier('relay')),
      tier('gateway'),
    ]);
    return new Chain(contender, shape, database, tiers);
  }

  /** Opens a new app in every process, and gives the gateway's URL. */
  async open(seed: number): Promise<string> {
    const { contender, shape } = this;
    this.stopProxies();
    const databasePort = await this.database.ask('open', shape);
    let urls: string[] = [];
    for (const tier of this.tiers) {
      const behind = urls;
      urls = [];
      for (const service of tier) {
        const { role } = service;
        const next = await this.wayTo({ role, shape, next: behind });
        const setup = { contender, role, shape, next, databasePort, seed: ++seed, port: 0 };
        const url = await service.process.ask('open', setup);
        service.setup = { ...setup, port: Number(new URL(url).port) };
        urls.push(url);
      }
    }
    return urls[0] ?? '';
  }

  slowDownDatabase(times: number): Promise<void> {
    return this.database.ask('slowDown', times);
  }

  async trouble(replicas: 'one' | 'all', trouble: Trouble): Promise<void> {
    const troubled = this.tiers[0]?.slice(0, replicas === 'one' ? 1 : undefined) ?? [];
    await Promise.all(troubled.map(({ process }) => process.ask('suffer', trouble)));
  }

  /** Kills every service behind the gateway, and fulfils when new processes listen in their places. */
  async restart(): Promise<void> {
    const restart = async (service: Service): Promise<void> => {
      await service.process.kill();
      service.process = await startService();
      if (service.setup) await service.process.ask('open', service.setup);
    };
    await Promise.all(this.tiers.slice(0, -1).flat().map(restart));
  }

  async stop(): Promise<void> {
    this.stopProxies();
    await Promise.all(this.tiers.flat().map(({ process }) => process.kill()));
    await this.database.kill();
  }

  private async wayTo(place: Place): Promise<string[]> {
    if (this.contender !== 'haproxy' || place.role === 'inventory') return place.next;
    const proxy = await startHaproxy(place);
    this.proxies.push(proxy);
    return [proxy.url];
  }

  private stopProxies(): void {
    for (const proxy of this.proxies.splice(0)) proxy.stop();
  }
}
