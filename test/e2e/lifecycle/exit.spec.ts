import { expect, it } from '@jest/globals';
import { startFixture } from '../../support/process.js';
import { useStores } from '../../support/stores.js';

it.each(useStores())(
  'with every decorator used in $name, a closed app exits unaided',
  async (store) => {
    const { redis = '' } = store.options() as { redis?: string };
    const app = await startFixture('every-decorator', { REDIS_URL: redis });
    expect(app.ready).toEqual(['dripped', 'done', 'down', 'circuit_open', 'shutting_down']);
    expect(await app.exited).toEqual({ code: 0, signal: null });
  },
);
