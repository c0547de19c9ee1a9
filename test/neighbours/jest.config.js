import root from '../../jest.config.js';

export default {
  ...root,
  rootDir: '../..',
  roots: ['<rootDir>/test/neighbours'],
  testPathIgnorePatterns: ['/node_modules/'],
  modulePathIgnorePatterns: [],
  // Nest, in the root's node_modules, loads its transports' packages from here.
  modulePaths: ['<rootDir>/test/neighbours/node_modules'],
  moduleNameMapper: {
    // An app has one copy of these, so the neighbours use the same one as the library.
    '^reflect-metadata$': '<rootDir>/node_modules/reflect-metadata',
    '^@opentelemetry/api$': '<rootDir>/node_modules/@opentelemetry/api',
    ...root.moduleNameMapper,
  },
  // Kafka's tests wait for groups and sessions side by side.
  maxConcurrency: 10,
  setupFilesAfterEnv: ['<rootDir>/test/neighbours/require-nest.ts'],
};
