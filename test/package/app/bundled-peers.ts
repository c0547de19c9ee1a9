// As bundled.ts, for an app that uses its optional peers.
import '@nestjs/core';
import assert from 'node:assert/strict';
import { Injectable } from '@nestjs/common';
import { Exclude } from 'class-transformer';
import { Backpressure } from 'nestjs-breakwater';
import { checkPeers } from './check-peers.js';
import { createApp, program } from './check-shop.js';
import { peersApp } from './peers-app.js';

class Account {
  name = 'ann';
  @Exclude() password = 'secret';
}

@Injectable()
class Accounts {
  @Backpressure({ name: 'accounts', durable: true })
  async find() {
    return new Account();
  }
}

program(async () => {
  await checkPeers();
  const app = await (await createApp({ imports: peersApp.imports, providers: [Accounts] })).init();
  assert.deepEqual(await app.get(Accounts).find(), { name: 'ann' });
  await app.close();
});
