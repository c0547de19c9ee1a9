import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Sse } from '@nestjs/common';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  Retry,
  currentSignal,
} from 'nestjs-breakwater';
import { concat, from, map, NEVER, of, throwError } from 'rxjs';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { eventually, sleep } from '../../support/wait.js';

@Injectable()
class Assistant {
  runs = 0;
  hadSignal: boolean[] = [];

  @RateLimit({ name: 'provider', limit: 500, window: '1m', wait: '30s' })
  @Backpressure({ name: 'provider', concurrency: 1 })
  @Retry({ backoff: 0 })
  @CircuitBreaker('provider')
  async *complete(prompt: string, @CallSignal() signal?: AbortSignal) {
    if (++this.runs === 1) throw new Error('boom');
    for (const word of prompt.split(' ')) {
      await sleep(1);
      this.hadSignal.push(currentSignal() === signal);
      yield word;
    }
  }
}

class BaseController {
  runs = 0;
  signal: AbortSignal;

  @Sse('inherited')
  async inherited(@CallSignal() signal: AbortSignal) {
    this.signal = signal;
    if (++this.runs === 1) return throwError(() => new Error('boom'));
    return concat(of({ data: 'first' }), NEVER);
  }
}

@Controller()
@Backpressure({ name: 'routes', concurrency: 1 })
@Retry({ backoff: 0 })
@CircuitBreaker('routes')
class ChatController extends BaseController {
  constructor(private readonly assistant: Assistant) {
    super();
  }

  @Sse('chat')
  chat() {
    return from(this.assistant.complete('one two')).pipe(map((data) => ({ data })));
  }

  @Get('plain')
  plain() {
    return 'plain';
  }
}

describe.each(ADAPTERS)('with every policy stacked, on %s', (adapter) => {
  async function boot() {
    const app = await bootApp({
      adapter,
      controllers: [ChatController],
      providers: [Assistant],
      resilience: { circuits: { provider: {}, routes: {} } },
    });
    const running = async (name: string) =>
      (await app.get(QueueRegistry).get(name).stats()).running;
    const circuit = (name: string) => app.get(CircuitRegistry).get(name).stats();
    return { app, running, circuit };
  }

  it("an event stream carries a provider's generator, request after request", async () => {
    const { app, running, circuit } = await boot();
    for (let turn = 0; turn < 3; turn++) {
      const text = await (await fetch(`${app.url}/chat`)).text();
      expect(text.match(/data: \w+/g)).toEqual(['data: one', 'data: two']);
      expect(await (await fetch(`${app.url}/plain`)).text()).toBe('plain');
    }
    expect(app.get(Assistant).hadSignal).toEqual(Array(6).fill(true));
    expect(circuit('provider')).toMatchObject({ successes: 3, failures: 1, ignored: 0 });
    expect(circuit('routes')).toMatchObject({ successes: 6, failures: 0, ignored: 0 });
    expect([await running('provider'), await running('routes')]).toEqual([0, 0]);
  });

  it('an inherited async event stream is retried, and holds its slot until the client leaves', async () => {
    const { app, running, circuit } = await boot();
    const reader = (await fetch(`${app.url}/inherited`)).body.getReader();
    let text = '';
    while (!text.includes('data:')) text += Buffer.from((await reader.read()).value).toString();
    expect([text.match(/data: \w+/g), await running('routes')]).toEqual([['data: first'], 1]);
    await reader.cancel();
    await eventually(async () => expect(await running('routes')).toBe(0));
    expect(app.get(ChatController).signal.aborted).toBe(true);
    expect(circuit('routes')).toMatchObject({ successes: 1, failures: 1 });
  });
});
