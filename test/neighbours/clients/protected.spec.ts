import { DynamoDB } from '@aws-sdk/client-dynamodb';
import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test, type TestingModule } from '@nestjs/testing';
import { CircuitBreaker, CircuitOpenError, ResilienceModule, Retry } from 'nestjs-breakwater';
import { startUpstream } from '../../support/upstream.js';
import { answer, errorOf } from './support/verdicts.js';

@Injectable()
class Orders {
  @Retry({ attempts: 2 })
  @CircuitBreaker({ timeout: '1m' })
  async save(endpoint: string) {
    const credentials = { accessKeyId: 'dummy', secretAccessKey: 'dummy' };
    const client = new DynamoDB({
      endpoint,
      region: 'us-east-1',
      defaultsMode: 'standard',
      credentials,
      maxAttempts: 1,
    });
    return client.putItem({ TableName: 'orders', Item: {} });
  }
}

let app: TestingModule;
beforeEach(async () => {
  const module = Test.createTestingModule({
    imports: [ResilienceModule.forRoot()],
    providers: [Orders],
  });
  app = await (await module.compile()).init();
});
afterEach(() => app.close());

it("the caller's own mistakes are not retried, and leave the circuit closed", async () => {
  const upstream = await startUpstream(answer(400, { __type: 'ConditionalCheckFailedException' }));
  for (let call = 0; call < 8; call++) {
    const error = await errorOf(() => app.get(Orders).save(upstream.url));
    expect(error.name).toBe('ConditionalCheckFailedException');
  }
  expect(upstream.calls).toBe(8);
});

it('throttling is retried, and opens the circuit', async () => {
  const upstream = await startUpstream(answer(400, { __type: 'ThrottlingException' }));
  const save = () => errorOf(() => app.get(Orders).save(upstream.url));
  await save();
  expect(upstream.calls).toBe(2);
  for (let call = 0; call < 4; call++) await save();
  expect(await save()).toBeInstanceOf(CircuitOpenError);
});
