/** The package tests take minutes, so they run only when their folder is named. */
const leftOut = process.argv.some((arg) => arg.includes('test/package')) ? [] : ['/test/package/'];

export default {
  testEnvironment: 'node',
  roots: ['<rootDir>/libs', '<rootDir>/test'],
  testMatch: ['**/*.spec.ts'],
  testPathIgnorePatterns: ['/node_modules/', '/test/neighbours/', ...leftOut],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: 'test/tsconfig.json' }] },
  moduleNameMapper: {
    // Fastify's middleware plugin requires an ESM-only version, which Jest cannot do before Node 24.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
    '^nestjs-breakwater$': '<rootDir>/libs/resilience/src/index.ts',
    '^nestjs-breakwater/(\\w+)$': '<rootDir>/libs/resilience/src/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1.ts'],
  },
  setupFiles: ['reflect-metadata'],
  // Most tests wait on real servers, so two at a time fit even on two cores.
  maxWorkers: 2,
  // Jest keeps each file's ES modules, which in one process would pass 2 GB.
  workerIdleMemoryLimit: '700MB',
  testTimeout: 60_000,
};
