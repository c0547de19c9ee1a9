import { Backpressure, Priority, ResilienceModule, UpstreamRegistry } from 'nestjs-breakwater';
import { PATIENCE_MS } from '../shape.js';
import type { Contender } from './contender.js';

/** It is told how long a user waits, and nothing else of the scenes. */
export const ours: Contender = ({ role, next }) => ({
  imports: [
    ResilienceModule.forRoot({
      ...(role === 'gateway'
        ? { deadline: PATIENCE_MS }
        : { trustCallers: ['loopback'], trustProxy: false }),
      upstreams: role === 'inventory' ? {} : { next: { url: next, propagate: true, hedge: true } },
    }),
  ],
  onCheckout: [Priority('high')],
  client(app) {
    const upstream = app.get(UpstreamRegistry).get('next');
    return ({ method, path }) => upstream.json(path, { method });
  },
});

/** It is told inventory's concurrency too. */
export const known: Contender = (place) => ({
  ...ours(place),
  onStock: [Backpressure({ concurrency: place.shape.concurrency })],
});
