import { randomBytes } from 'node:crypto';

export const CONFIG = Symbol('Config');

export type Config = ReturnType<typeof readConfig>;

const DEMO_SECRETS = {
  LOGIN_PASSWORD: 'demo',
  PREMIUM_API_KEY: 'demo-premium',
  JWT_SECRET: 'a demo secret that everybody knows',
  DASHBOARD_PASSWORD: undefined,
};
const SHORTEST_SECRET = 16;
const LOOPBACK_HOSTS = ['127.0.0.1', '::1', 'localhost'];

/** Reads the environment, in which a blank value means unset. */
export function readConfig(env: NodeJS.ProcessEnv) {
  const read = (name: string) => (env[name]?.trim() === '' ? undefined : env[name]?.trim());
  const isProduction = read('NODE_ENV')?.toLowerCase() === 'production';
  const host = read('HOST') ?? '127.0.0.1';

  const secret = (name: keyof typeof DEMO_SECRETS) => {
    const value = read(name);
    if (!isProduction) return value ?? DEMO_SECRETS[name];
    if (value && (value.length < SHORTEST_SECRET || value === DEMO_SECRETS[name])) {
      throw new Error(`${name} must be a secret of ${SHORTEST_SECRET} characters or more`);
    }
    return value;
  };

  return {
    isProduction,
    host,
    port: readPort(read('PORT') ?? '3000'),
    adapter: readAdapter(read('HTTP_ADAPTER') ?? 'express'),
    redisUrl: readRedisUrl(read('REDIS_URL')),
    providerUrl: readProviderUrl(read('PROVIDER_URL')),
    // On a public address, production mode does not start until the choice is made.
    trustProxy: read('TRUST_PROXY') ?? (LOOPBACK_HOSTS.includes(host) ? 0 : undefined),
    shutdownDelay: read('SHUTDOWN_DELAY') ?? (isProduction ? '5s' : 0),
    username: read('LOGIN_USERNAME') ?? 'demo',
    password: secret('LOGIN_PASSWORD'),
    premiumApiKey: secret('PREMIUM_API_KEY'),
    dashboardPassword: secret('DASHBOARD_PASSWORD'),
    jwtSecret: secret('JWT_SECRET') ?? randomBytes(32),
  };
}

function readPort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new Error(`PORT must be a whole number from 0 to 65535, but is '${text}'`);
}

function readAdapter(text: string): 'express' | 'fastify' {
  const name = text.toLowerCase();
  if (name === 'express' || name === 'fastify') return name;
  throw new Error(`HTTP_ADAPTER must be express or fastify, but is '${text}'`);
}

function readRedisUrl(text: string | undefined): string | undefined {
  if (text === undefined || (/^rediss?:\/\/./i.test(text) && URL.canParse(text))) return text;
  // The value is not shown, since it may hold a password.
  throw new Error('REDIS_URL must be a URL such as redis://127.0.0.1:6379');
}

function readProviderUrl(text: string | undefined): string | undefined {
  if (text === undefined || (/^https?:\/\/./i.test(text) && URL.canParse(text))) return text;
  throw new Error('PROVIDER_URL must be a URL such as http://127.0.0.1:4000');
}
