import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { CHECKOUT } from './workspace.js';

const manifest = JSON.parse(readFileSync(join(CHECKOUT, 'package.json'), 'utf8'));
export const OPTIONAL_PEERS = Object.keys(manifest.peerDependenciesMeta);

const nest = (version: string, ...names: string[]) =>
  names.map((name) => `@nestjs/${name}@${version}`);
export const emptyApp = (version: string) => [
  ...nest(version, 'common', 'core', 'platform-express', 'platform-fastify'),
  ...['reflect-metadata', 'rxjs', '@types/node@20'],
  version.startsWith('11') ? 'typescript@5' : 'typescript@6.0',
];
export const optionalPeers = (version: string) => [
  ...nest(version, 'microservices', 'swagger', 'terminus'),
  ...nest(version, 'websockets', 'platform-socket.io', 'testing'),
  ...['prom-client@15', '@opentelemetry/api@1.9', '@opentelemetry/sdk-metrics@2'],
  'socket.io-client@4',
];
