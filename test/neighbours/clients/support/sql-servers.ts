// Each server speaks enough of its protocol to let a client in, then fails the queries that name
// the table `users`. All others, such as an ORM's set-up, succeed with no rows.
import { createServer } from 'node:net';
import { serve } from '../../../support/upstream.js';
import { onMessages } from './messages.js';

function postgresMessage(type: string, body: string): Buffer {
  const bytes = Buffer.from(`${type}....${body}`, 'latin1');
  bytes.writeInt32BE(bytes.length - 1, 1);
  return bytes;
}

/** `outcome` is a SQLSTATE, `'reset'` or `'no rows'`. */
export function startPostgres(outcome: string): Promise<number> {
  const ready = postgresMessage('Z', 'I');
  const version = [
    postgresMessage('T', `\0\x01version\0${'\0'.repeat(9)}\x19${'\0'.repeat(8)}`),
    postgresMessage('D', '\0\x01\0\0\0\x0fPostgreSQL 16.0'),
  ];
  const server = createServer((socket) => {
    const send = (...messages: Buffer[]) => socket.write(Buffer.concat([...messages, ready]));
    let query = '';
    socket.once('data', () => {
      send(postgresMessage('R', '\0\0\0\0'));
      onMessages(
        socket,
        (bytes) => bytes.readInt32BE(1) + 1,
        (message) => {
          const type = message.toString('latin1', 0, 1);
          if (type === 'Q' || type === 'P') query = message.toString('latin1');
          if (type === 'X') socket.end();
          if (type !== 'Q' && type !== 'S') return;
          if (!query.includes('users') || outcome === 'no rows') {
            send(
              ...(/version\(\)|current_/.test(query) ? version : []),
              postgresMessage('C', 'SELECT 0\0'),
            );
          } else if (outcome === 'reset') socket.resetAndDestroy();
          else send(postgresMessage('E', `SERROR\0C${outcome}\0Mfailed with ${outcome}\0\0`));
        },
      );
    });
  });
  return serve(server);
}

export function startMysql(errno: number, sqlState: string): Promise<number> {
  const QUIT = 1;
  // Version 8 and protocol 4.1, with a salt in two parts.
  const greeting = Buffer.from(
    `\n8.0.0\0\x01\0\0\0saltsalt\0\0\x82\x2d\x02${'\0'.repeat(14)}saltsaltsalt\0`,
    'latin1',
  );
  const error = Buffer.from(`\xff..#${sqlState}failed with ${errno}`, 'latin1');
  error.writeUInt16LE(errno, 1);
  const server = createServer((socket) => {
    const send = (sequence: number, body: Buffer) =>
      socket.write(Buffer.of(body.length, 0, 0, sequence, ...body));
    send(0, greeting);
    onMessages(
      socket,
      (bytes) => bytes.readUIntLE(0, 3) + 4,
      (packet) => {
        if (packet[3] === 0 && packet[4] === QUIT) socket.end();
        else send(packet[3] + 1, packet.includes('users') ? error : Buffer.alloc(7));
      },
    );
  });
  return serve(server);
}

function tdsToken(type: number, body: Buffer): Buffer {
  return Buffer.concat([Buffer.of(type, body.length, 0), body]);
}

export function startSqlServer(number: number, severity: number): Promise<number> {
  const [PRELOGIN, LOGIN] = [0x12, 0x10];
  const done = (status: number) => Buffer.of(0xfd, status, ...Buffer.alloc(11));
  const noEncryption = Buffer.of(1, 0, 6, 0, 1, 0xff, 2);
  const loginAccepted = tdsToken(0xad, Buffer.of(1, 0x74, 0, 0, 4, 0, 16, 0, 0, 0));
  const text = `failed with ${number}`;
  const error = Buffer.concat([
    Buffer.of(0, 0, 0, 0, 1, severity, text.length, 0),
    Buffer.from(text, 'utf16le'),
    Buffer.alloc(6),
  ]);
  error.writeUInt32LE(number);
  const server = createServer((socket) => {
    const send = (...parts: Buffer[]) => {
      const packet = Buffer.concat([Buffer.of(4, 1, 0, 0, 0, 0, 1, 0), ...parts]);
      packet.writeUInt16BE(packet.length, 2);
      socket.write(packet);
    };
    onMessages(
      socket,
      (bytes) => bytes.readUInt16BE(2),
      (packet) => {
        if (packet[0] === PRELOGIN) send(noEncryption);
        else if (packet[0] === LOGIN) send(loginAccepted, done(0));
        else if (packet.includes(Buffer.from('users', 'utf16le')))
          send(tdsToken(0xaa, error), done(2));
        else send(done(0));
      },
    );
  });
  return serve(server);
}
