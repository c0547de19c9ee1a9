import type { Socket } from 'node:net';

/** Calls `onMessage` with each whole message, whose length `lengthOf` reads from its start. */
export function onMessages(
  socket: Socket,
  lengthOf: (bytes: Buffer) => number,
  onMessage: (message: Buffer) => void,
): void {
  let held = Buffer.alloc(0);
  socket.on('data', (bytes) => {
    held = Buffer.concat([held, bytes]);
    while (held.length >= 5 && held.length >= lengthOf(held)) {
      const message = held.subarray(0, lengthOf(held));
      held = held.subarray(message.length);
      onMessage(message);
    }
  });
}
