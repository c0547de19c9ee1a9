import { createRequire } from 'node:module';
import { PrismaPg } from '@prisma/adapter-pg';

const require = createRequire(import.meta.url);
const COMPILER = '@prisma/client/runtime/query_compiler_fast_bg.postgresql';

/** What `prisma generate` would make for one model. The command itself downloads an engine. */
const PrismaClient = require('@prisma/client/runtime/client').getPrismaClient({
  activeProvider: 'postgresql',
  clientVersion: require('@prisma/client/package.json').version,
  previewFeatures: [],
  inlineSchema: 'datasource db {\nprovider = "postgresql"\n}\nmodel users {\nid Int @id\n}',
  runtimeDataModel: {
    models: { users: { dbName: null, fields: [{ name: 'id', kind: 'scalar', type: 'Int' }] } },
    enums: {},
    types: {},
  },
  parameterizationSchema: { strings: [], graph: 'AAAA' },
  compilerWasm: {
    importName: './query_compiler_fast_bg.js',
    getRuntime: async () => require(`${COMPILER}.js`),
    getQueryCompilerWasmModule: async () =>
      new WebAssembly.Module(Buffer.from(require(`${COMPILER}.wasm-base64.js`).wasm, 'base64')),
  },
});

export const prismaClient = (connection: object) =>
  new PrismaClient({ adapter: new PrismaPg(connection) });
