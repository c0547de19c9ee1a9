import {
  Inject,
  Injectable,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import { Observer } from '../nest/operations/observer.js';
import type { Content, ContentSource } from '../nest/operations/route-controller.js';
import { buildView } from './build-view.js';
import { History, SAMPLE_INTERVAL_MS } from './history.js';
import { renderPage } from './page.js';

const JSON_TYPE = 'application/json';

/** The page and its figures share one URL, so one guard, prefix and proxy rule covers both. */
@Injectable()
export class Dashboard implements ContentSource, OnApplicationBootstrap, OnApplicationShutdown {
  private readonly page = renderPage();
  private readonly history = new History();
  private timer: NodeJS.Timeout | undefined;

  constructor(@Inject(Observer) private readonly observer: Observer) {}

  async onApplicationBootstrap(): Promise<void> {
    this.timer = setInterval(() => void this.sample(), SAMPLE_INTERVAL_MS).unref();
    await this.sample();
  }

  onApplicationShutdown(): void {
    clearInterval(this.timer);
  }

  async contentFor(accept: string | undefined): Promise<Content> {
    if (accept !== JSON_TYPE) return this.page;
    const view = buildView(this.history, await this.observer.snapshot(), performance.now());
    return { headers: { 'content-type': JSON_TYPE }, body: JSON.stringify(view) };
  }

  private async sample(): Promise<void> {
    this.history.record(await this.observer.snapshot(), performance.now());
  }
}
