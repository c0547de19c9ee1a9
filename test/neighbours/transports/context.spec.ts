import { fileURLToPath } from 'node:url';
import { Metadata } from '@grpc/grpc-js';
import { afterEach, expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import {
  ClientProxyFactory,
  GrpcMethod,
  KafkaContext,
  MqttContext,
  NatsContext,
  Transport,
} from '@nestjs/microservices';
import { headers as natsHeaders } from 'nats';
import {
  Backpressure,
  contextHeaders,
  Policies,
  remainingTime,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { firstValueFrom } from 'rxjs';
import { Runtime } from '../../../libs/resilience/src/nest/runtime.js';
import { bootApp } from '../../support/app.js';
import { freePort } from '../../support/free-port.js';

@Controller()
class Stock {
  @GrpcMethod() limited() {
    return { id: remainingTime() ?? -1 };
  }
  @GrpcMethod() @Backpressure() async queued() {
    return { id: remainingTime() ?? -1 };
  }
}

const clients: { close(): unknown }[] = [];
afterEach(() => clients.splice(0).forEach((client) => client.close()));

async function boot(resilience: ResilienceOptions) {
  const options = {
    package: 'stock',
    protoPath: fileURLToPath(new URL('stock.proto', import.meta.url)),
    url: `127.0.0.1:${await freePort()}`,
    channelOptions: { 'grpc.enable_http_proxy': 0 },
  };
  const grpc = { transport: Transport.GRPC, options } as const;
  const app = await bootApp({
    resilience,
    controllers: [Stock],
    prepare: (nest) => nest.connectMicroservice(grpc),
  });
  await app.app.startAllMicroservices();
  const client: any = ClientProxyFactory.create(grpc);
  clients.push(client);
  return { app, stock: client.getService('Stock') };
}

const minutesOf = async (answer: any) => Math.ceil((await firstValueFrom<any>(answer)).id / 60_000);

it.each([
  ['127.0.0.0/8', 2],
  ['10.0.0.0/8', -0],
])('over gRPC, with trustCallers %s, a handler has %d minutes', async (trustCallers, minutes) => {
  const { app, stock } = await boot({ trustCallers, trustProxy: false });
  const ask = app
    .get(Policies)
    .wrap({ deadline: '2m' }, async () =>
      minutesOf(stock.limited({}, Metadata.fromHttp2Headers(contextHeaders()))),
    );
  expect(await ask()).toBe(minutes);
});

it("a gRPC caller's own deadline counts, with no trust", async () => {
  const { stock } = await boot({});
  expect(
    await minutesOf(stock.queued({}, new Metadata(), { deadline: Date.now() + 170_000 })),
  ).toBe(3);
  expect(await minutesOf(stock.queued({}))).toBe(-0);
});

it("the header is found in each broker's context", async () => {
  const { app } = await boot({});
  const rpc = app.get(Runtime).transports.limits.transports.get('rpc');
  const headers = { 'breakwater-context': 'left=5' };
  const nats = natsHeaders();
  nats.set('breakwater-context', 'left=5');
  const contexts = [
    new KafkaContext([{ headers }] as never),
    new MqttContext(['topic', { properties: { userProperties: headers } }]),
    new NatsContext(['subject', nats]),
  ];
  const found = contexts.map(
    (context) => rpc.claimOf(new ExecutionContextHost([{}, context])).header,
  );
  expect(found).toEqual(['left=5', 'left=5', 'left=5']);
});
