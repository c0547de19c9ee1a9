import { createServer, type Socket } from 'node:net';
import { serve } from './upstream.js';

function message(type: string, body: string): Buffer {
  const bytes = Buffer.from(`${type}....${body}`, 'latin1');
  bytes.writeInt32BE(bytes.length - 1, 1);
  return bytes;
}

const AUTHENTICATED = message('R', '\0\0\0\0');
const READY = message('Z', 'I');

export function sqlError(sqlState: string): (socket: Socket) => void {
  const error = message('E', `SERROR\0C${sqlState}\0Mthe query failed\0\0`);
  return (socket) => void socket.write(Buffer.concat([error, READY]));
}

/** Speaks enough of PostgreSQL's protocol to let a client in, then leaves each query to the test. */
export function startFakePostgres(onQuery: (socket: Socket) => unknown): Promise<number> {
  const server = createServer((socket) => {
    socket.once('data', () => {
      socket.write(Buffer.concat([AUTHENTICATED, READY]));
      socket.on('data', (bytes) => bytes.toString('latin1', 0, 1) === 'Q' && onQuery(socket));
    });
  });
  return serve(server);
}
