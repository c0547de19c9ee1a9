import { ResilienceModule } from 'nestjs-breakwater';
import { checkGate } from './check-gate.js';
import { checkHookOrder } from './check-hooks.js';
import { checkShop, createApp, program } from './check-shop.js';
import { Billing, Payments, Shop } from './shop.js';

program(async () => {
  const app = await createApp({
    imports: [ResilienceModule.forRoot({ http: { bodyLimit: '1kb' } })],
    controllers: [Shop, Payments],
    providers: [Billing],
  });
  await app.listen(0, '127.0.0.1');
  await checkShop(app);
  await app.close();
  for (const signsIn of [false, true]) await checkGate({ signsIn });
  await checkHookOrder({});
});
