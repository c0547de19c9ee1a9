// Each server speaks enough of its protocol to let a client in, then refuses what it is asked.
import { createServer } from 'node:net';
import { serve } from '../../../support/upstream.js';
import { onMessages } from './messages.js';

/** Packs numbers and text, each given after its size in bytes, or that of its length. */
function pack(...fields: [size: number, value: number | string][]): Buffer {
  return Buffer.concat(
    fields.map(([size, value]) => {
      const number = Buffer.alloc(size);
      number.writeUIntBE(typeof value === 'string' ? value.length : value, 0, size);
      return typeof value === 'string' ? Buffer.concat([number, Buffer.from(value)]) : number;
    }),
  );
}

/** Answers a queue's declaration by closing the channel, or for 320 and 5xx the connection. */
export function startAmqp(code: number, text: string): Promise<number> {
  const server = createServer((socket) => {
    const send = (
      channel: number,
      classId: number,
      methodId: number,
      ...fields: Parameters<typeof pack>
    ) => {
      const body = pack([2, classId], [2, methodId], ...fields);
      socket.write(
        Buffer.concat([pack([1, 1], [2, channel], [4, body.length]), body, Buffer.of(0xce)]),
      );
    };
    const reason: Parameters<typeof pack> = [
      [2, code],
      [1, text],
      [2, 50],
      [2, 10],
    ];
    const replies = {
      '10.11': () => send(0, 10, 30, [2, 0], [4, 131_072], [2, 0]),
      '10.40': () => send(0, 10, 41, [1, '']),
      '20.10': () => send(1, 20, 11, [4, '']),
      '50.10': () =>
        code === 320 || code >= 500 ? send(0, 10, 50, ...reason) : send(1, 20, 40, ...reason),
    };
    socket.once('data', () => {
      send(0, 10, 10, [1, 0], [1, 9], [4, ''], [4, 'PLAIN'], [4, 'en_US']);
      onMessages(
        socket,
        (bytes) => (bytes.length < 7 ? Infinity : bytes.readUInt32BE(3) + 8),
        (frame) => {
          if (frame[0] === 1) replies[`${frame.readUInt16BE(7)}.${frame.readUInt16BE(9)}`]?.();
        },
      );
    });
  });
  return serve(server);
}

/** Reports `errorCode` for the topic `orders`. */
export function startKafka(errorCode: number): Promise<number> {
  const [METADATA, API_VERSIONS] = [3, 18];
  const server = createServer((socket) =>
    onMessages(
      socket,
      (bytes) => bytes.readUInt32BE(0) + 4,
      (request) => {
        const body =
          request.readUInt16BE(4) === API_VERSIONS
            ? pack([2, 0], [4, 1], [2, METADATA], [2, 0], [2, 0], [4, 0])
            : pack([4, 0], [4, 1], [2, errorCode], [2, 'orders'], [4, 0]);
        socket.write(
          Buffer.concat([pack([4, body.length + 4], [4, request.readUInt32BE(8)]), body]),
        );
      },
    ),
  );
  return serve(server);
}

/** Takes 100 bytes a message, and either says that nobody listens or leaves a request unanswered. */
export function startNats(toRequest: 'no responders' | 'hang'): Promise<number> {
  const server = createServer((socket) => {
    socket.write(
      `INFO ${JSON.stringify({ version: '2.10.0', proto: 1, headers: true, max_payload: 100 })}\r\n`,
    );
    socket.on('data', (bytes) => {
      if (bytes.includes('PING')) socket.write('PONG\r\n');
      const inbox = /^PUB \S+ (_INBOX\S+)/m.exec(bytes.toString())?.[1];
      if (inbox && toRequest === 'no responders')
        socket.write(`HMSG ${inbox} 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n`);
    });
  });
  return serve(server);
}
