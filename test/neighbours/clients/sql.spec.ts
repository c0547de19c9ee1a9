import { afterEach, describe, it } from '@jest/globals';
import { EntitySchema as MikroSchema, MikroORM } from '@mikro-orm/postgresql';
import { drizzle } from 'drizzle-orm/node-postgres';
import { integer, pgTable } from 'drizzle-orm/pg-core';
import knex from 'knex';
import { Kysely, PostgresDialect } from 'kysely';
import Sqlite from 'libsql';
import mssql from 'mssql';
import mysql from 'mysql2/promise';
import pg from 'pg';
import { DataTypes, Sequelize } from 'sequelize';
import { DataSource, EntitySchema } from 'typeorm';
import { freePort } from '../../support/free-port.js';
import { prismaClient } from './support/prisma.js';
import { startMysql, startPostgres, startSqlServer } from './support/sql-servers.js';
import { expectVerdict, type Verdict } from './support/verdicts.js';

const host = '127.0.0.1';
const login = (port: number) => ({ host, port, user: 'app', password: 'dummy', database: 'app' });
const QUERY = 'SELECT id FROM users';
const ignore = () => undefined;

const closers: (() => unknown)[] = [];
afterEach(() => Promise.allSettled(closers.splice(0).map(async (close) => close())));

function closing<T>(client: T, close: (client: T) => unknown): T {
  closers.push(() => close(client));
  return client;
}

const pool = (port: number) =>
  closing(new pg.Pool(login(port)).on('error', ignore), (it) => it.end());
const prisma = (port: number) => closing(prismaClient(login(port)), (it) => it.$disconnect());
const knexOn = (client: string, port: number) =>
  closing(knex({ client, version: '16.0', connection: login(port), log: { warn: ignore } }), (it) =>
    it.destroy(),
  );
// Kysely does not listen for the errors of a connection that it has borrowed.
const kysely = (port: number) =>
  new Kysely<any>({
    dialect: new PostgresDialect({
      pool: pool(port).on('connect', (it) => it.on('error', ignore)),
    }),
  });
const users = pgTable('users', { id: integer() });

async function typeorm(port: number, driver: object = { type: 'postgres' }) {
  const User = new EntitySchema<any>({
    name: 'users',
    columns: { id: { type: Number, primary: true } },
  });
  const source = new DataSource({
    ...(driver as any),
    ...login(port),
    username: 'app',
    entities: [User],
  });
  // Else it asks the server, and wants rows in answer.
  Object.assign(source.driver, { searchSchema: 'app' });
  return closing(await source.initialize(), (it) => it.destroy()).getRepository(User);
}

function sequelize(dialect: 'postgres' | 'mysql' | 'mssql', port: number) {
  const dialectOptions = dialect === 'mssql' ? { options: { encrypt: false } } : {};
  const options = {
    dialect,
    dialectOptions,
    ...login(port),
    username: 'app',
    databaseVersion: '16.0.0',
    logging: false,
  };
  return closing(new Sequelize(options), (it) => it.close()).define('users', {
    age: { type: DataTypes.INTEGER, allowNull: false },
  });
}

function mikroOrm(port: number) {
  const User = new MikroSchema<any>({
    name: 'users',
    properties: { id: { type: 'number', primary: true } },
  });
  const orm = new MikroORM({
    ...login(port),
    dbName: 'app',
    entities: [User],
    logger: ignore,
  });
  return closing(orm, (it) => it.close(true)).em.fork();
}

type Query = (port: number) => unknown;

function outageCases(query: Query): void {
  it('a refused connection is a failure', () =>
    expectVerdict('failure', /ECONNREFUSED|Could not connect|reach database/, async () =>
      query(await freePort()),
    ));
}

describe.each<[string, Query]>([
  ['pg', (port) => pool(port).query(QUERY)],
  ['TypeORM', async (port) => (await typeorm(port)).find()],
  ['Prisma', (port) => prisma(port).users.findMany()],
  ["Prisma's raw query", (port) => prisma(port).$queryRawUnsafe(QUERY)],
  ['Sequelize', (port) => sequelize('postgres', port).findAll()],
  ['MikroORM', (port) => mikroOrm(port).findAll('users')],
  ['Drizzle', (port) => drizzle(pool(port)).select().from(users)],
  ['Knex', (port) => knexOn('pg', port)('users')],
  ['Kysely', (port) => kysely(port).selectFrom('users').selectAll().execute()],
])('%s on PostgreSQL', (_name, query) => {
  outageCases(query);

  it.each<[string, string, Verdict]>([
    ['22P02', 'a bad value', 'ignored'],
    ['23505', 'a duplicate', 'ignored'],
    ['23514', 'a failed check', 'ignored'],
    ['25P02', 'a query after an error', 'ignored'],
    ['42P01', 'an unknown table', 'ignored'],
    ['P0001', "a trigger's objection", 'ignored'],
    ['25006', 'a read-only server', 'failure'],
    ['40P01', 'a deadlock', 'failure'],
    ['53300', 'too many connections', 'failure'],
    ['57014', 'a timeout', 'failure'],
  ])('%s, %s: %s', async (sqlState, _meaning, verdict) => {
    const port = await startPostgres(sqlState);
    await expectVerdict(verdict, RegExp(`${sqlState}|P20\\d\\d`), () => query(port));
  });

  it('a reset is a failure', async () => {
    const port = await startPostgres('reset');
    await expectVerdict(
      'failure',
      /ECONNRESET|closed the connection|Connection(Closed| terminated)/,
      () => query(port),
    );
  });
});

describe.each<[string, Query]>([
  [
    'mysql2',
    async (port) =>
      closing(await mysql.createConnection(login(port)), (it) => it.destroy()).query(QUERY),
  ],
  ['Sequelize', (port) => sequelize('mysql', port).findAll()],
  ['Knex', (port) => knexOn('mysql2', port)('users')],
])('%s on MySQL', (_name, query) => {
  outageCases(query);

  it.each<[number, string, string, Verdict]>([
    [1062, '23000', 'a duplicate', 'ignored'],
    [1064, '42000', 'bad SQL', 'ignored'],
    [1265, '01000', 'a bad enum value', 'ignored'],
    [1364, 'HY000', 'a missing value', 'ignored'],
    [1644, '45000', "a trigger's objection", 'ignored'],
    [3819, 'HY000', 'a failed check', 'ignored'],
    [1040, '08004', 'too many connections', 'failure'],
    [1203, '42000', "the user's connections used up", 'failure'],
    [1205, 'HY000', 'a lock wait', 'failure'],
    [1226, '42000', "the user's quota used up", 'failure'],
    [3024, 'HY000', 'a timeout', 'failure'],
  ])('%i (%s), %s: %s', async (errno, sqlState, _meaning, verdict) => {
    const port = await startMysql(errno, sqlState);
    await expectVerdict(verdict, RegExp(`${errno}`), () => query(port));
  });
});

const TYPEORM_MSSQL = {
  type: 'mssql',
  schema: 'dbo',
  options: { encrypt: false },
  extra: { validateConnection: false },
};

async function sqlServer(port: number) {
  const options = {
    ...login(port),
    server: host,
    options: { encrypt: false },
    validateConnection: false,
  };
  return closing(await new mssql.ConnectionPool(options).connect(), (it) => it.close());
}

describe.each<[string, Query]>([
  ['mssql', async (port) => (await sqlServer(port)).query(QUERY)],
  ['TypeORM', async (port) => (await typeorm(port, TYPEORM_MSSQL)).find()],
  ['Sequelize', (port) => sequelize('mssql', port).findAll()],
])('%s on SQL Server', (_name, query) => {
  outageCases(query);

  it.each<[number, number, string, Verdict]>([
    [2627, 14, 'a duplicate', 'ignored'],
    [245, 16, 'a bad value', 'ignored'],
    [1205, 13, 'a deadlock', 'failure'],
    [9002, 17, 'a full log', 'failure'],
    [10928, 16, "Azure's throttling", 'failure'],
  ])('%i (severity %i), %s: %s', async (number, severity, _meaning, verdict) => {
    const port = await startSqlServer(number, severity);
    await expectVerdict(verdict, RegExp(`failed with ${number}`), () => query(port));
  });
});

it("mssql's refusal of a parameter is ignored", async () => {
  const request = (await sqlServer(await startSqlServer(0, 0))).request();
  await expectVerdict('ignored', /EPARAM/, () =>
    request.input('id', mssql.Int, 'abc').query(QUERY),
  );
});

it('SQLite: a duplicate is ignored, and a full database is a failure', async () => {
  const database = closing(new Sqlite(':memory:'), (it) => it.close());
  database.exec('CREATE TABLE users (id UNIQUE); PRAGMA max_page_count = 3');
  await expectVerdict('ignored', /UNIQUE/, () =>
    database.exec('INSERT INTO users VALUES (1), (1)'),
  );
  await expectVerdict('failure', /FULL/, () =>
    database.exec('INSERT INTO users VALUES (zeroblob(1e5))'),
  );
});

describe("an ORM's own errors", () => {
  it.each<[string, RegExp, Query]>([
    [
      'TypeORM: findOneByOrFail',
      /EntityNotFound/,
      async (port) => (await typeorm(port)).findOneByOrFail({ id: 1 }),
    ],
    [
      'TypeORM: an unknown property',
      /PropertyNotFound/,
      async (port) => (await typeorm(port)).findBy({ a: 1 }),
    ],
    [
      'TypeORM: an empty update',
      /UpdateValuesMissing/,
      async (port) => (await typeorm(port)).update(1, {}),
    ],
    [
      'Prisma: findUniqueOrThrow',
      /P2025/,
      (port) => prisma(port).users.findUniqueOrThrow({ where: { id: 1 } }),
    ],
    [
      'Prisma: a bad value',
      /Validation/,
      (port) => prisma(port).users.findUnique({ where: { id: 'abc' } }),
    ],
    [
      'Sequelize: rejectOnEmpty',
      /EmptyResult/,
      (port) => sequelize('postgres', port).findByPk(1, { rejectOnEmpty: true }),
    ],
    ['Sequelize: a missing value', /notNull/, (port) => sequelize('postgres', port).create({})],
    [
      'Sequelize: an undefined filter',
      /WHERE/,
      (port) => sequelize('postgres', port).findAll({ where: { id: undefined } }),
    ],
    [
      'MikroORM: findOneOrFail',
      /NotFoundError/,
      (port) => mikroOrm(port).findOneOrFail('users', 1),
    ],
    [
      'MikroORM: an unknown property',
      /not existing property/,
      (port) => mikroOrm(port).find<any>('users', { a: 1 }),
    ],
    [
      'Drizzle: a rollback',
      /Rollback/,
      (port) => drizzle(pool(port)).transaction(async (it) => it.rollback()),
    ],
    ['Drizzle: an empty update', /No values/, (port) => drizzle(pool(port)).update(users).set({})],
    [
      'Knex: an undefined filter',
      /Undefined binding/,
      (port) => knexOn('pg', port)('users').where({ id: undefined }),
    ],
    [
      'Kysely: executeTakeFirstOrThrow',
      /no result/,
      (port) => kysely(port).selectFrom('users').selectAll().executeTakeFirstOrThrow(),
    ],
  ])('%s is ignored', async (_name, sign, query) => {
    const port = await startPostgres('no rows');
    await expectVerdict('ignored', sign, () => query(port));
  });

  it('TypeORM with no connection is a failure', async () => {
    const repository = await typeorm(await startPostgres('no rows'));
    await repository.manager.dataSource.destroy();
    await expectVerdict('failure', /not Connected/, () => repository.find());
  });
});
