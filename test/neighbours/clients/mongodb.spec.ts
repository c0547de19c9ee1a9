import { createServer } from 'node:net';
import { afterEach, describe, it } from '@jest/globals';
import mongodb from 'mongodb';
import mongoose from 'mongoose';
import { freePort } from '../../support/free-port.js';
import { serve } from '../../support/upstream.js';
import { onMessages } from './support/messages.js';
import { expectVerdict, type Verdict } from './support/verdicts.js';

const { BSON, MongoClient, ObjectId } = mongodb;
const [OP_REPLY, OP_QUERY, OP_MSG] = [1, 2004, 2013];
const HELLO = {
  ok: 1,
  ismaster: true,
  minWireVersion: 0,
  maxWireVersion: 21,
  maxBsonObjectSize: 1e7,
  maxWriteBatchSize: 1000,
};

/** Lets a client in, and gives `reply` to every command on the collection `users`. */
function startMongo(reply: object | 'reset'): Promise<number> {
  const server = createServer((socket) =>
    onMessages(
      socket,
      (bytes) => bytes.readInt32LE(0),
      (request) => {
        const document = request.includes('users') ? reply : HELLO;
        if (document === 'reset') return void socket.resetAndDestroy();
        const isLegacy = request.readInt32LE(12) === OP_QUERY;
        const message = Buffer.concat([Buffer.alloc(isLegacy ? 36 : 21), BSON.serialize(document)]);
        message.writeInt32LE(message.length, 0);
        message.writeInt32LE(request.readInt32LE(4), 8);
        message.writeInt32LE(isLegacy ? OP_REPLY : OP_MSG, 12);
        if (isLegacy) message.writeInt32LE(1, 32);
        socket.write(message);
      },
    ),
  );
  return serve(server);
}

const clients: { close(): Promise<unknown> }[] = [];
afterEach(() => Promise.allSettled(clients.splice(0).map((client) => client.close())));

const url = (port: number) => `mongodb://127.0.0.1:${port}/app?retryReads=false&retryWrites=false`;
const schema = (options = {}) =>
  new mongoose.Schema(
    { age: { type: Number, min: 0 } },
    { autoCreate: false, autoIndex: false, ...options },
  );

function collection(port: number, options = {}) {
  const client = new MongoClient(url(port), options);
  clients.push(client);
  return client.db().collection('users');
}

async function model(port: number, options = {}) {
  const connection = mongoose.createConnection(url(port), options);
  clients.push(connection);
  return (await connection.asPromise()).model('users', schema());
}

describe.each<[string, (port: number, options?: object) => Promise<unknown>]>([
  ['MongoDB', (port, options) => collection(port, options).insertOne({})],
  ["MongoDB's bulk write", (port, options) => collection(port, options).insertMany([{}])],
  ['Mongoose', async (port, options) => (await model(port, options)).create({})],
])('%s', (_name, insert) => {
  it.each<[number, string, Verdict]>([
    [2, 'a bad value', 'ignored'],
    [121, 'a failed schema', 'ignored'],
    [11000, 'a duplicate', 'ignored'],
    [51091, 'a bad regular expression', 'ignored'],
    [50, 'a timeout', 'failure'],
    [112, 'a write conflict', 'failure'],
    [10107, 'no longer the primary', 'failure'],
  ])('%i, %s: %s', async (code, errmsg, verdict) => {
    const port = await startMongo({ ok: 0, code, errmsg });
    await expectVerdict(verdict, RegExp(errmsg), () => insert(port));
  });

  it('a reset is a failure', async () => {
    const port = await startMongo('reset');
    await expectVerdict('failure', /ECONNRESET/, () => insert(port));
  });

  it('no server is a failure', () =>
    expectVerdict('failure', /ServerSelection/, async () =>
      insert(await freePort(), { serverSelectionTimeoutMS: 50 }),
    ));
});

const NO_ROWS = { ok: 1, n: 0, cursor: { id: BSON.Long.ZERO, ns: 'app.users', firstBatch: [] } };

it.each<[string, RegExp, (port: number) => unknown]>([
  ["new ObjectId('abc')", /BSONError/, () => new ObjectId('abc')],
  [
    'an update with no operator',
    /InvalidArgument/,
    (port) => collection(port).updateOne({}, { a: 1 }),
  ],
  ["findById('abc')", /CastError/, async (port) => (await model(port)).findById('abc')],
  ['orFail()', /DocumentNotFound/, async (port) => (await model(port)).findOne().orFail()],
  [
    'a failed validator',
    /ValidationError/,
    async (port) => (await model(port)).create({ age: -1 }),
  ],
])('%s is ignored', async (_name, sign, work) => {
  const port = await startMongo(NO_ROWS);
  await expectVerdict('ignored', sign, () => work(port));
});

it('Mongoose giving up on a connection is a failure', () => {
  const users = mongoose.createConnection().model('users', schema({ bufferTimeoutMS: 20 }));
  return expectVerdict('failure', /buffering timed out/, () => users.findOne());
});
