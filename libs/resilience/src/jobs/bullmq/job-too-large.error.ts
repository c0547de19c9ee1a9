import { PayloadTooLargeException } from '@nestjs/common';

/** A durable job's data is past a limit. It usually came from a client, so a route answers 413. */
export class JobTooLargeError extends PayloadTooLargeException {
  constructor(excess: string) {
    super(`The job's data is ${excess}`);
  }
}
