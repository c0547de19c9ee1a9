import { createServer } from 'node:net';
import Anthropic from '@anthropic-ai/sdk';
import { DynamoDB } from '@aws-sdk/client-dynamodb';
import { S3 } from '@aws-sdk/client-s3';
import { SQS } from '@aws-sdk/client-sqs';
import { BlobClient } from '@azure/storage-blob';
import { Storage } from '@google-cloud/storage';
import { describe, expect, it } from '@jest/globals';
import { PassThroughClient } from 'google-auth-library';
import nodemailer from 'nodemailer';
import OpenAI from 'openai';
import Stripe from 'stripe';
import { retryAfterMs } from '../../../libs/resilience/src/core/failures/retry-after.js';
import { freePort } from '../../support/free-port.js';
import { serve, startUpstream } from '../../support/upstream.js';
import { expectAnswered, httpCases, type Request } from './support/http-cases.js';
import {
  answer,
  closedUrl,
  expectVerdict,
  GARBLED,
  HTML,
  type Verdict,
} from './support/verdicts.js';

const xmlError = (status: number, code: string, headers = {}) =>
  answer(status, `<Error><Code>${code}</Code></Error>`, {
    'content-type': 'application/xml',
    ...headers,
  });

const aws = (endpoint: string) => ({
  endpoint,
  region: 'us-east-1',
  defaultsMode: 'standard' as const,
  credentials: { accessKeyId: 'dummy', secretAccessKey: 'dummy' },
  maxAttempts: 1,
});

describe('S3', () => {
  const s3 = (url: string, options = {}) =>
    new S3({ ...aws(url), forcePathStyle: true, ...options });
  const object = { Bucket: 'bucket', Key: 'key' };
  const get: Request = (url, abortSignal) => s3(url).getObject(object, { abortSignal });
  httpCases(get);

  it.each<[number, string, Verdict]>([
    [404, 'NoSuchKey', 'ignored'],
    [412, 'PreconditionFailed', 'ignored'],
    [400, 'RequestTimeout', 'failure'],
    [503, 'SlowDown', 'failure'],
  ])('%i %s: %s', (status, code, verdict) =>
    expectAnswered(verdict, xmlError(status, code), get, RegExp(code)),
  );

  it('an unchanged object is ignored', () => expectAnswered('ignored', 304, get, /304/));

  it('a missing key is ignored', async () => {
    const client = s3(await closedUrl());
    await expectVerdict('ignored', /Key/, () => client.getObject({ ...object, Key: undefined }));
  });

  it('a deadline is a failure', async () => {
    const { url } = await startUpstream('hang');
    const client = s3(url, { requestHandler: { requestTimeout: 20, throwOnRequestTimeout: true } });
    await expectVerdict('failure', /TimeoutError/, () => client.getObject(object));
    await expectVerdict('failure', /abort/i, () => get(url, AbortSignal.timeout(20)));
  });
});

describe('DynamoDB', () => {
  const put: Request = (url, abortSignal) =>
    new DynamoDB(aws(url)).putItem({ TableName: 'table', Item: {} }, { abortSignal });
  httpCases(put);

  it.each<[string, Verdict]>([
    ['ConditionalCheckFailedException', 'ignored'],
    ['ValidationException', 'ignored'],
    ['ItemCollectionSizeLimitExceededException', 'ignored'],
    ['ProvisionedThroughputExceededException', 'failure'],
    ['RequestLimitExceeded', 'failure'],
    ['ThrottlingException', 'failure'],
  ])('400 %s: %s', (type, verdict) =>
    expectAnswered(
      verdict,
      answer(400, { __type: `com.amazonaws.dynamodb.v20120810#${type}` }),
      put,
      RegExp(type),
    ),
  );

  it.each<[string, Verdict]>([
    ['ConditionalCheckFailed', 'ignored'],
    ['ThrottlingError', 'failure'],
  ])('a transaction cancelled by %s: %s', (Code, verdict) => {
    const body = {
      __type: 'TransactionCanceledException',
      CancellationReasons: [{ Code: 'None' }, { Code }],
    };
    const write: Request = (url) =>
      new DynamoDB(aws(url)).transactWriteItems({ TransactItems: [] });
    return expectAnswered(verdict, answer(400, body), write, /TransactionCanceled/);
  });

  it('a garbled answer is a failure', () => expectAnswered('failure', GARBLED, put, /JSON/));

  it("a proxy's 413 page is ignored", () =>
    expectAnswered('ignored', answer(413, HTML), put, /413/));

  it('x-amz-retry-after is in milliseconds', async () => {
    const busy = answer(503, {}, { 'x-amz-retry-after': '250' });
    expect(retryAfterMs(await expectAnswered('failure', busy, put))).toBe(250);
  });
});

describe('SQS', () => {
  const send: Request = (url, abortSignal) =>
    new SQS(aws(url)).sendMessage(
      { QueueUrl: `${url}/1/queue`, MessageBody: 'a' },
      { abortSignal },
    );
  httpCases(send);

  it.each<[string, Verdict]>([
    ['QueueDoesNotExist', 'ignored'],
    ['InvalidMessageContents', 'ignored'],
    ['RequestThrottled', 'failure'],
    ['KmsThrottled', 'failure'],
  ])('400 %s: %s', (type, verdict) =>
    expectAnswered(
      verdict,
      answer(400, { __type: `com.amazonaws.sqs#${type}` }),
      send,
      RegExp(type),
    ),
  );
});

describe('Google Cloud Storage', () => {
  // With a client that signs nothing, it looks for no credentials.
  const get: Request = (apiEndpoint) =>
    new Storage({
      apiEndpoint,
      projectId: 'dummy',
      authClient: new PassThroughClient(),
      retryOptions: { autoRetry: false },
    })
      .bucket('bucket')
      .file('key')
      .getMetadata();
  httpCases(get, { takesSignal: false });

  it.each<[string, Verdict]>([
    ['forbidden', 'ignored'],
    ['userRateLimitExceeded', 'failure'],
  ])('403 %s: %s', (reason, verdict) =>
    expectAnswered(
      verdict,
      answer(403, { error: { code: 403, errors: [{ reason }] } }),
      get,
      /403/,
    ),
  );
});

describe('Azure Blob Storage', () => {
  const get: Request = (url, abortSignal) =>
    new BlobClient(`${url}/account/container/key`, undefined, {
      retryOptions: { maxTries: 1 },
    }).download(0, undefined, { abortSignal });
  httpCases(get);

  it('BlobNotFound is ignored', () =>
    expectAnswered('ignored', xmlError(404, 'BlobNotFound'), get, /BlobNotFound/));

  it('ServerBusy is a failure, with its pause', async () => {
    const busy = xmlError(503, 'ServerBusy', { 'x-ms-retry-after-ms': '250' });
    expect(retryAfterMs(await expectAnswered('failure', busy, get, /ServerBusy/))).toBe(250);
  });
});

const model = (baseURL: string) => ({ baseURL, apiKey: 'dummy', maxRetries: 0 });
const prompt = { model: 'model', max_tokens: 1, messages: [] };

describe.each<[string, (url: string, options: object, body?: object) => Promise<any>]>([
  [
    'OpenAI',
    (url, options, body) =>
      new OpenAI(model(url)).chat.completions.create({ ...prompt, ...body }, options),
  ],
  [
    'Anthropic',
    (url, options, body) =>
      new Anthropic(model(url)).messages.create({ ...prompt, ...body }, options),
  ],
])('%s', (_name, create) => {
  const ask: Request = (url, signal) => create(url, { signal });
  httpCases(ask);

  it('a garbled answer is a failure', () => expectAnswered('failure', GARBLED, ask, /JSON/));

  it('its own timeout is a failure', async () => {
    const { url } = await startUpstream('hang');
    await expectVerdict('failure', /timed out/, () => create(url, { timeout: 20 }));
  });

  it('retry-after-ms comes before the rounded Retry-After', async () => {
    const busy = answer(429, {}, { 'retry-after': '1', 'retry-after-ms': '250' });
    expect(retryAfterMs(await expectAnswered('failure', busy, ask))).toBe(250);
  });

  it.each<[string, Verdict]>([
    ['invalid_request_error', 'ignored'],
    ['overloaded_error', 'failure'],
  ])('%s in the middle of a stream: %s', (type, verdict) => {
    const event = `event: error\ndata: ${JSON.stringify({ type: 'error', error: { type } })}\n\n`;
    const read: Request = async (url) =>
      (await create(url, {}, { stream: true }))[Symbol.asyncIterator]().next();
    return expectAnswered(
      verdict,
      answer(200, event, { 'content-type': 'text/event-stream' }),
      read,
      RegExp(type),
    );
  });
});

describe('OpenAI', () => {
  it('AbortSignal.timeout() is a failure', async () => {
    const { url } = await startUpstream('hang');
    await expectVerdict('failure', /aborted/, () =>
      new OpenAI(model(url)).chat.completions.create(prompt, { signal: AbortSignal.timeout(20) }),
    );
  });

  it('a forged webhook is ignored', async () => {
    const { webhooks } = new OpenAI(model(await closedUrl()));
    const headers = {
      'webhook-id': 'id',
      'webhook-timestamp': `${Math.floor(Date.now() / 1000)}`,
      'webhook-signature': 'v1,AAAA',
    };
    await expectVerdict('ignored', /signature does not match/, () =>
      webhooks.unwrap('{}', headers, 'dummy'),
    );
  });
});

describe('Stripe', () => {
  const stripe = (url: string) =>
    new Stripe('sk_test_dummy', {
      host: '127.0.0.1',
      port: new URL(url).port,
      protocol: 'http',
      maxNetworkRetries: 0,
      telemetry: false,
    });
  const charge: Request = (url) =>
    stripe(url).paymentIntents.create({ amount: 1, currency: 'eur' });
  httpCases(charge, { takesSignal: false });

  it.each<[number, string, Verdict]>([
    [402, 'card_declined', 'ignored'],
    [400, 'rate_limit', 'failure'],
    [424, 'external_dependency', 'failure'],
  ])('%i %s: %s', (status, code, verdict) =>
    expectAnswered(verdict, answer(status, { error: { code } }), charge, RegExp(code)),
  );

  it('a forged webhook is ignored', async () => {
    const { webhooks } = stripe(await closedUrl());
    await expectVerdict('ignored', /Signature/, () =>
      webhooks.constructEvent('{}', 't=1,v1=0', 'dummy'),
    );
  });
});

describe('Nodemailer', () => {
  const send = (port: number, to = 'to@example.test') =>
    nodemailer
      .createTransport({ host: '127.0.0.1', port, name: 'localhost' })
      .sendMail({ from: 'from@example.test', to, text: 'a' });
  const startSmtp = (toRecipient: string) =>
    serve(
      createServer((socket) => {
        socket.write('220 ready\r\n');
        socket.on('data', (line) =>
          socket.write(`${line.includes('RCPT') ? toRecipient : '250 ok'}\r\n`),
        );
      }),
    );

  it.each<[string, Verdict]>([
    ['550 no such user', 'ignored'],
    ['451 try later', 'failure'],
  ])('%s: %s', async (reply, verdict) => {
    const port = await startSmtp(reply);
    await expectVerdict(verdict, RegExp(reply), () => send(port));
  });

  it('a mail to nobody is ignored', async () => {
    const port = await startSmtp('250 ok');
    await expectVerdict('ignored', /No recipients/, () => send(port, ''));
  });

  it('a refused connection is a failure', () =>
    expectVerdict('failure', /ECONNREFUSED/, async () => send(await freePort())));
});
