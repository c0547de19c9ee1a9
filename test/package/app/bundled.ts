// Is bundled into one file, and run where there is no node_modules. It has no optional peer.
import assert from 'node:assert/strict';
import { ResilienceModule } from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { checkShop, clientOf, createApp, program } from './check-shop.js';
import { Billing, Payments, Shop } from './shop.js';

program(async () => {
  const app = await createApp({
    imports: [ResilienceModule.forRoot(), ResilienceDashboardModule.forRoot({ public: true })],
    controllers: [Shop, Payments],
    providers: [Billing],
  });
  await app.listen(0, '127.0.0.1');
  await checkShop(app);
  assert.match((await clientOf(await app.getUrl())('GET /dashboard')).text, /uPlot/);
  await app.close();

  const imports = [ResilienceModule.forRoot({ redis: process.env.REDIS_URL, prefix: 'shop' })];
  const boot = createApp({ imports }).then((shared) => shared.init());
  if (process.env.PEERS?.includes('ioredis')) await (await boot).close();
  else await assert.rejects(boot, /Run: npm install ioredis/);
});
