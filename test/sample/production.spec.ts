import { describe, expect, it, jest } from '@jest/globals';
import { JwtService } from '@nestjs/jwt';
import { readConfig } from '../../apps/api/src/config.js';
import { ADAPTERS, BOOT_TIMEOUT_MS, bootSample, inTurn } from './sample.js';

jest.setTimeout(BOOT_TIMEOUT_MS);

const SECRET = 'long enough to be a secret';
const basic = (password: string) => ({ authorization: `Basic ${btoa(`operator:${password}`)}` });

describe.each(ADAPTERS)('production mode on %s', (adapter) => {
  const production = { NODE_ENV: 'production', HTTP_ADAPTER: adapter };

  it('boots on loopback with nothing set, and accepts nothing of the demo', async () => {
    const { url, call } = await bootSample(production);
    expect(url).toMatch(/^http:\/\/127\.0\.0\.1:/);
    const json = { username: 'demo', password: 'demo' };
    expect((await call('POST /auth/login', { json })).status).toBe(401);
    expect((await call('PUT /demo/upstream', { json: { mode: 'failing' } })).status).toBe(404);
    expect((await call('GET /dashboard')).status).toBe(401);
    expect((await call('GET /dashboard', { headers: basic('') })).status).toBe(401);

    const demoToken = new JwtService({ secret: readConfig({}).jwtSecret }).sign({ sub: 'demo' });
    const claims = [
      { 'x-api-key': 'demo-premium' },
      { authorization: `Bearer ${demoToken}` },
      { 'x-forwarded-for': '127.0.1.1' },
    ];
    const answers = await inTurn(3, (i) => call('GET /search', { headers: claims[i] }));
    expect(answers.map(({ headers }) => headers['x-ratelimit-remaining'])).toEqual(['9', '8', '7']);
  });

  it('accepts the secrets that it is given', async () => {
    const secrets = { LOGIN_PASSWORD: SECRET, PREMIUM_API_KEY: SECRET, DASHBOARD_PASSWORD: SECRET };
    const { call } = await bootSample({ ...production, ...secrets, TRUST_PROXY: '1' });
    const login = await call('POST /auth/login', { json: { username: 'demo', password: SECRET } });
    const claims = [{ authorization: `Bearer ${login.body.token}` }, { 'x-api-key': SECRET }];
    const answers = await inTurn(2, (i) => call('GET /search', { headers: claims[i] }));
    expect(answers.map(({ headers }) => headers['x-ratelimit-limit'])).toEqual(['100', '1000']);
    expect((await call('GET /dashboard', { headers: basic(SECRET) })).status).toBe(200);
    const refused = await call('GET /dashboard', { headers: basic('guess') });
    expect(refused.headers['www-authenticate']).toMatch(/^Basic/);

    const json = { action: 'ban', user: 'key:premium' };
    const search = async () => (await call('GET /search', { headers: claims[1] })).status;
    expect((await call('POST /dashboard', { json, headers: basic('guess') })).status).toBe(401);
    expect(await search()).toBe(200);
    expect((await call('POST /dashboard', { json, headers: basic(SECRET) })).status).toBe(200);
    expect(await search()).toBe(429);
  });
});

describe('the environment', () => {
  it.each([
    [{ PORT: 'eighty' }, "PORT must be a whole number from 0 to 65535, but is 'eighty'"],
    [{ PORT: '65536' }, 'PORT must be'],
    [{ REDIS_URL: 'postgres://me:hunter2@127.0.0.1' }, /^REDIS_URL must be (?!.*hunter2)/],
    [{ PROVIDER_URL: '127.0.0.1:4000' }, 'PROVIDER_URL must be'],
    [{ HTTP_ADAPTER: 'koa' }, 'HTTP_ADAPTER must be'],
    [{ NODE_ENV: 'production', LOGIN_PASSWORD: 'demo' }, 'LOGIN_PASSWORD must be'],
    [{ NODE_ENV: 'production', PREMIUM_API_KEY: 'demo-premium' }, 'PREMIUM_API_KEY must be'],
    [{ NODE_ENV: 'production', JWT_SECRET: readConfig({}).jwtSecret }, 'JWT_SECRET must be'],
  ])('is refused with %j', (env, message) => {
    expect(() => readConfig(env)).toThrow(message);
  });

  it('may have blanks, spaces and capitals', () => {
    const config = readConfig({ PORT: ' 8080 ', REDIS_URL: '', HTTP_ADAPTER: 'Fastify' });
    expect(config).toMatchObject({ port: 8080, redisUrl: undefined, adapter: 'fastify' });
  });

  it('must choose its proxies for any other host in production mode', async () => {
    const boot = bootSample({ NODE_ENV: 'production', HOST: '127.0.0.2' });
    await expect(boot).rejects.toThrow(/ended with 1:[^]*Cannot start: .*trustProxy/);
  });
});
